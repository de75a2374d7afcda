"""Runs under qemu, and loads a net as ncnn's benchmark does. To `count`, its weights are zeros.

ncnn_guest.py count PARAM SIDE [OPTION_TO_TURN_OFF...]
ncnn_guest.py run PARAM SIDE [OPTION_TO_TURN_OFF...] <image >output
"""

import os
import sys

import ncnn

mode, definition, side, *options_off = sys.argv[1:]
blobs, workspace = ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator()
for pool in (blobs, workspace):
    pool.set_size_compare_ratio(0)
net = ncnn.Net()
net.opt.num_threads, net.opt.blob_allocator, net.opt.workspace_allocator = 1, blobs, workspace
for option in options_off:
    setattr(net.opt, option, False)
weights = definition.removesuffix(".param") + ".bin" if mode == "run" else ncnn.DataReaderFromEmpty()
if net.load_param(definition) or net.load_model(weights):
    sys.exit("it does not load")
image = ncnn.Mat(int(side), int(side), 3)
image.fill(0.01)
input_name, output_name = net.input_names()[0], net.output_names()[0]


def infer() -> tuple[int, ncnn.Mat]:
    with net.create_extractor() as extractor:
        extractor.input(input_name, image)
        return extractor.extract(output_name)


if mode == "run":
    memoryview(image).cast("B")[:] = sys.stdin.buffer.read()
    _, output = infer()
    os.write(sys.stdout.fileno(), bytes(output))
else:
    for _ in sys.stdin:  # a line for each inference to count
        os.getppid()
        status, _ = infer()
        os.getppid()
        print(status, flush=True)
os._exit(0)  # Python would free the pools before the net
