"""Runs under qemu: loads a net as ncnn's benchmark does, and counts an inference for each line of input."""

import os
import sys

import ncnn

definition, side = sys.argv[1], int(sys.argv[2])
blobs, workspace = ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator()
for pool in (blobs, workspace):
    pool.set_size_compare_ratio(0)
net = ncnn.Net()
net.opt.num_threads, net.opt.blob_allocator, net.opt.workspace_allocator = 1, blobs, workspace
if net.load_param(definition) or net.load_model(ncnn.DataReaderFromEmpty()):
    sys.exit("it does not load")
image = ncnn.Mat(side, side, 3)
image.fill(0.01)
input_name, output_name = net.input_names()[0], net.output_names()[0]
for _ in sys.stdin:
    os.getppid()
    with net.create_extractor() as extractor:
        extractor.input(input_name, image)
        status, _ = extractor.extract(output_name)
    os.getppid()
    print(status, flush=True)
os._exit(0)  # Python would free the pools before the net
