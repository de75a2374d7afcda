"""Write the files in this folder. It needs PyTorch and onnxscript, and the tests need neither.

Each net is a few seeded layers in the manner of a well-known one, exported by both of PyTorch's exporters.
"""

from pathlib import Path

import onnx
import torch
from torch import nn
from torch.nn import functional

HERE = Path(__file__).parent


def unit(channels, filters, size=1, stride=1, groups=1, activation=nn.ReLU):
    conv = nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters), activation())


class Mobile(nn.Module):
    """MobileNet v2 and v3 and EfficientNet, with the normalization of raw pixels inside."""

    shape = 1, 3, 16, 16

    def __init__(self):
        super().__init__()
        self.stem = unit(3, 8, 3, 2, activation=nn.Hardswish)
        self.inner = nn.Sequential(unit(8, 16, activation=nn.ReLU6), unit(16, 16, 5, 1, 16, nn.SiLU))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Hardsigmoid())
        self.project = unit(16, 8, activation=nn.Identity)
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(8, 5))

    def forward(self, x):
        x = self.stem((x / 255 - torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)) / 0.25)
        y = self.inner(x)
        return self.head((x + self.project(y * self.gate(y).expand_as(y))).mean((2, 3)))


class Shuffle(nn.Module):
    """ShuffleNet v2, with VGG's flattened head."""

    shape = 1, 3, 16, 16

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(unit(3, 8, 3, 2), nn.MaxPool2d(3, 2, 1))
        self.branches = nn.ModuleList(nn.Sequential(unit(4, 4, 3, 1, 4), unit(4, 4)) for _ in range(2))
        self.head = nn.Sequential(unit(8, 4), nn.Flatten(), nn.Linear(64, 5))

    def forward(self, x):
        x = self.stem(x)
        for branch in self.branches:
            left, right = x.chunk(2, 1)
            x = torch.cat([left, branch(right)], 1)
            batch, channels, height, width = x.shape
            x = x.view(batch, 2, channels // 2, height, width).transpose(1, 2).reshape(x.shape)
        return self.head(x)


class Next(nn.Module):
    """ConvNeXt's block, which goes to NHWC and back, behind a group norm."""

    shape = 1, 3, 16, 16

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.GroupNorm(2, 8), nn.PReLU(8))
        self.mix = nn.Conv2d(8, 8, 3, padding=1, groups=8, padding_mode="reflect")
        self.inner = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))

    def forward(self, x):
        x = self.stem(x)
        x = x + self.inner(self.mix(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return functional.normalize(functional.adaptive_max_pool2d(x, 1).flatten(1))


class Yolo(nn.Module):
    """A strided stem, a pyramid pool, and two scales. One head decodes boxes as v8 does, and one is SSD's."""

    shape = 1, 3, 16, 16

    def __init__(self):
        super().__init__()
        self.stem, self.down = unit(12, 8, activation=nn.SiLU), unit(8, 8, 3, 2, activation=nn.LeakyReLU)
        self.merge = unit(24, 8, activation=nn.SiLU)
        self.heads = nn.ModuleList(nn.Conv2d(8, 4 * 4 + 2, 1) for _ in range(2))
        self.expectation, self.anchors = nn.Conv2d(4, 1, 1, bias=False), nn.Conv2d(8, 12, 1)

    def forward(self, x):
        fine = self.stem(torch.cat([x[..., row::2, column::2] for row in (0, 1) for column in (0, 1)], 1))
        coarse = self.down(fine)
        pooled = torch.cat([coarse, functional.max_pool2d(coarse, 3, 1, 1)], 1)
        fine = self.merge(torch.cat([fine, functional.interpolate(pooled, scale_factor=2)], 1))
        rows = torch.cat([head(y).flatten(2) for head, y in zip(self.heads, (fine, coarse), strict=True)], 2)
        bins, scores = rows.split([16, 2], 1)
        sides = self.expectation(bins.view(1, 4, 4, -1).transpose(2, 1).softmax(1)).view(1, 4, -1)
        near, far = sides.chunk(2, 1)
        boxes = torch.cat([(far - near) / 2 + torch.linspace(0, 1, 80), far + near, scores.sigmoid()], 1)
        return boxes, self.anchors(coarse).permute(0, 2, 3, 1).reshape(1, -1, 4)


class Peaks(nn.Module):
    """CenterNet's peaks with a top-k head, behind what indexing and assignment are exported as."""

    shape = 1, 3, 16, 16

    def __init__(self):
        super().__init__()
        self.stem, self.head = unit(3, 8, 3, 2), nn.Conv2d(8, 7, 1)
        self.text = nn.Parameter(torch.randn(3, 8))

    def forward(self, x):
        x = self.stem(x[:, [2, 1, 0]])
        x = x * functional.adaptive_avg_pool2d(x, (1, 1))
        heat = torch.einsum("bchw,kc->bkhw", x, self.text).sigmoid()
        peaks = heat * (functional.max_pool2d(heat, 3, 1, 1) == heat).float()
        scores, pairs = peaks.flatten(1).topk(5)
        cells, classes = pairs % 64, pairs // 64
        rows = self.head(x).flatten(2).transpose(1, 2).clone()
        rows[..., :2] = rows[..., :2].sigmoid() * 2
        picked = rows.gather(1, cells[..., None].expand(-1, -1, 7))
        is_kept = (scores >= 0.5) & ~(classes == 1) | (cells <= 8)
        found = torch.stack([torch.where(is_kept, scores, -scores), classes.float(), (cells // 8).float()], 2)
        return torch.cat([picked, found], 2), rows[0, cells[0]], classes


class EndToEnd(nn.Module):
    """The ending of YOLOv10 and YOLO26, with both of the ways in which they have picked the boxes."""

    shape = 1, 3, 16, 16

    def __init__(self):
        super().__init__()
        self.stem, self.head = unit(3, 8, 3, 2), nn.Conv2d(8, 4 + 3, 1)

    def forward(self, x):
        boxes, logits = self.head(self.stem(x)).flatten(2).permute(0, 2, 1).split([4, 3], -1)
        scores = logits.sigmoid()
        anchors = scores.max(-1)[0].topk(6)[1].unsqueeze(-1)
        scores, pairs = scores.gather(1, anchors.repeat(1, 1, 3)).flatten(1).topk(6)
        boxes = boxes.gather(1, anchors.repeat(1, 1, 4))[torch.arange(1)[..., None], pairs // 3]
        return torch.cat([boxes, scores[..., None], (pairs % 3)[..., None].float()], -1)


class Unet(nn.Module):
    """Each usual way down and up, to the logits of three classes for each pixel."""

    shape = 1, 3, 16, 24
    open_axes = (0, 2, 3)

    def __init__(self):
        super().__init__()
        self.top = unit(3, 4, 3)
        self.middle = nn.Sequential(nn.MaxPool2d(3, 2, ceil_mode=True), unit(4, 8, 3))
        self.bottom = nn.Sequential(
            nn.AvgPool2d(3, 2, 1), nn.Conv2d(8, 8, 3, padding=2, dilation=2), nn.InstanceNorm2d(8)
        )
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 4, 3, 2, 1, 1), nn.BatchNorm2d(4), nn.ReLU())
        self.fine = nn.Sequential(nn.Conv2d(8, 16, 1), nn.PixelShuffle(2))
        self.head = nn.Conv2d(20, 3, 1)

    def forward(self, x):
        top = self.top(x)
        middle = self.middle(top)
        middle = middle + functional.interpolate(self.bottom(middle), scale_factor=2, mode="bilinear")
        wide = functional.interpolate(middle, x.shape[2:], mode="bilinear", align_corners=True)
        return self.head(torch.cat([top, wide, self.up(middle), self.fine(middle)], 1))


class Audio(nn.Module):
    """M5 on a waveform, with a causal, dilated block."""

    shape = 1, 1, 128

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(1, 8, 16, 4), nn.BatchNorm1d(8), nn.ReLU(), nn.MaxPool1d(2))
        self.causal, self.head = nn.Conv1d(8, 8, 3, dilation=2), nn.Linear(8, 4)

    def forward(self, x):
        x = self.stem(x)
        x = functional.relu(x + self.causal(functional.pad(x, (4, 0))))
        x = functional.avg_pool1d(x, x.shape[-1]).permute(0, 2, 1)
        return functional.log_softmax(self.head(x), 2).squeeze(1)


def seeded(net_type):
    torch.manual_seed(0)
    net = net_type()
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            for values in (layer.weight, layer.running_var):
                nn.init.uniform_(values, 0.5, 1.5)
            nn.init.normal_(layer.bias, std=0.3)
    return net.eval()


def export(net, path, dynamo):
    axes = getattr(net, "open_axes", ())
    if dynamo:
        options = {"dynamic_shapes": [dict.fromkeys(axes[1:], torch.export.Dim.DYNAMIC)]}
    else:
        options = {"dynamic_axes": {"x": {axis: f"side{axis}" for axis in axes}}, "opset_version": 13}
    torch.onnx.export(
        net, (torch.rand(net.shape),), path, input_names=["x"], dynamo=dynamo, external_data=False, **options
    )
    model = onnx.load(path)
    for entry in (model.graph, *model.graph.node, *model.graph.value_info):
        entry.ClearField("metadata_props")  # these hold stack traces
        entry.ClearField("doc_string")
    onnx.save(model, path)


def state():
    """Tensors of each type, and ones that share a storage, start inside it or are not contiguous."""
    table = torch.arange(24.0).reshape(2, 3, 4)
    tensors = {"whole": table, "part": table[1, :, 1:3], "turned": table.permute(2, 0, 1)}
    tensors |= {name: table.to(getattr(torch, name)) for name in ("float16", "bfloat16", "float64", "int64")}
    return tensors | {"parameter": nn.Parameter(table + 1), "scalar": torch.tensor(7), "empty": torch.ones(0)}


if __name__ == "__main__":
    for net_type in (Mobile, Shuffle, Next, Yolo, Peaks, EndToEnd, Unet, Audio):
        for exporter in ("script", "dynamo"):
            export(
                seeded(net_type), HERE / f"{net_type.__name__.lower()}.{exporter}.onnx", exporter == "dynamo"
            )
    layer = unit(1, 2)
    torch.save(state(), HERE / "tensors.zip.pth")
    torch.save(state(), HERE / "tensors.older.pth", _use_new_zipfile_serialization=False)
    torch.save({"epoch": 3, "state_dict": nn.DataParallel(layer).state_dict()}, HERE / "checkpoint.pth")
    torch.save(layer, HERE / "module.pth")
