"""Train `example:digits`, and write it and its samples into the package.

    pip install torch scikit-learn onnx
    python examples/train_digits.py

The data is "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, UCI Machine Learning Repository,
CC BY 4.0), as scikit-learn ships it.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

DESTINATION = Path(__file__).parents[1] / "edgekit/source/examples/digits"
EPOCHS = 40
BATCH = 64
SAMPLES = 20


def network() -> nn.Module:
    def block(before: int, after: int, activation: nn.Module, kernel: int = 3, groups: int = 1) -> list[nn.Module]:
        conv = nn.Conv2d(before, after, kernel, padding=kernel // 2, groups=groups, bias=False)
        return [conv, nn.BatchNorm2d(after), activation]

    return nn.Sequential(
        *block(1, 16, nn.ReLU()),
        *block(16, 32, nn.Hardswish()),
        nn.MaxPool2d(2),
        *block(32, 32, nn.ReLU(), groups=32),
        *block(32, 32, nn.ReLU(), kernel=1),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch], label_smoothing=0.05).backward()
            optimiser.step()
        schedule.step()
    model.eval()


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    parts = train_test_split(images, digits.target, test_size=0.2, random_state=0, stratify=digits.target)
    train_images, test_images, train_labels, test_labels = map(torch.tensor, parts)

    model = network()
    train(model, train_images, train_labels)
    right = int((model(test_images).argmax(1) == test_labels).sum())
    print(f"{right} of {len(test_labels)} held-out digits are right")

    (DESTINATION / "samples").mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        model,
        (test_images[:1],),
        DESTINATION / "model.onnx",
        input_names=["image"],
        output_names=["logits"],
        opset_version=17,
        dynamo=False,  # the newer exporter records the paths of this machine in the file
    )
    for index in range(SAMPLES):
        sample = {"image": test_images[index : index + 1].numpy(), "label": test_labels[index].numpy()}
        np.savez_compressed(DESTINATION / "samples" / f"{index:02}.npz", **sample)


if __name__ == "__main__":
    main()
