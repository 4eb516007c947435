"""Train a small network alone and under each image CRF: python joint_training.py PICTURE

The scenes are discs and bars in random colours, so only shape tells their class. The network sees
shapes but answers coarsely, and a CRF moves its boundaries to the edges. The picture's columns are
the scene, the truth, the network alone, with DenseCRF, and with ConvCRF.
"""

import sys

import torch
from PIL import Image
from torch import nn

import crfkit.nn

SIDE, N_CLASSES, STEPS = 64, 3, 250
PALETTE = torch.tensor([[0.15, 0.15, 0.15], [0.95, 0.6, 0.1], [0.2, 0.6, 0.95]])


def scenes(count):
    """Images (count, 3, SIDE, SIDE) from 0 to 1, and their classes."""
    rows, columns = torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")
    images = 0.3 * torch.rand(count, 3, 1, 1).expand(-1, -1, SIDE, SIDE)
    truths = torch.zeros(count, SIDE, SIDE, dtype=torch.long)
    for label in (1, 2, 1, 2):
        y, x, size, angle = torch.rand(4, count, 1, 1)
        down, right = rows - SIDE * y, columns - SIDE * x
        if label == 1:
            inside = down.hypot(right) < 8 + 5 * size
        else:
            across = down * (3 * angle).cos() + right * (3 * angle).sin()
            inside = (across.abs() < 2.5) & (down.hypot(right) < 15 + 10 * size)
        images = torch.where(inside[:, None], 0.3 + 0.7 * torch.rand(count, 3, 1, 1), images)
        truths[inside] = label
    return (images + 0.01 * torch.randn_like(images)).clamp(0, 1), truths


class Segmenter(nn.Module):
    def __init__(self, crf):
        super().__init__()
        layers = []
        for before, after, stride in ((3, 16, 2), (16, 32, 2), (32, 32, 2), (32, 32, 1)):
            layers += [nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU()]
        enlarge = nn.Upsample(scale_factor=8, mode="bilinear")
        self.network = nn.Sequential(*layers, nn.Conv2d(32, N_CLASSES, 1), enlarge)
        self.crf = crf

    def forward(self, images):
        logits = self.network(images)
        return self.crf(logits, images) if self.crf else logits


def train(crf):
    torch.manual_seed(0)
    model = Segmenter(crf)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS)
    for _ in range(STEPS):
        images, truths = scenes(4)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), truths).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def mean_iou(labels, truths):
    pairs = [(labels == k, truths == k) for k in range(N_CLASSES)]
    return sum((a & b).sum() / (a | b).sum() for a, b in pairs) / N_CLASSES


# The defaults suit photographs some hundreds of pixels wide, and these scenes are far smaller.
start = {"w1": 3, "w2": 1, "sigma_alpha": 8, "sigma_beta": 10, "sigma_gamma": 1}
crfs = {
    "alone": None,
    "with DenseCRF": crfkit.nn.DenseCRF(N_CLASSES, **start),
    "with ConvCRF": crfkit.nn.ConvCRF(N_CLASSES, window=11, pool=1, **start),
}
torch.manual_seed(1)
test_images, test_truths = scenes(64)
results = [test_truths]
for name, crf in crfs.items():
    model = train(crf)
    with torch.no_grad():
        results.append(model(test_images).argmax(1))
    print(f"{name}: mean IoU {mean_iou(results[-1], test_truths):.1%}")

panels = torch.stack([test_images.movedim(1, -1), *(PALETTE[labels] for labels in results)])[:, :4]
framed = nn.functional.pad(panels, (0, 0, 1, 1, 1, 1), value=1)
picture = Image.fromarray(
    (255 * framed).byte().permute(1, 2, 0, 3, 4).flatten(2, 3).flatten(0, 1).numpy()
)
picture.resize((3 * picture.width, 3 * picture.height), Image.NEAREST).save(sys.argv[1])
