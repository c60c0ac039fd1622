"""Trains a model at full size. `python train.py cnn cnn.safetensors` made the checkpoint in this folder."""

import os
import sys

import data
import nets
import torch
from safetensors.torch import save_file

EPOCHS, BATCH = 30, 32


def main(name, checkpoint=None):
    torch.manual_seed(0)
    device = os.environ.get("CIFLOW_DEVICE") or "cpu"
    model = {"cnn": nets.Cnn, "transformer": nets.Transformer}[name]().to(device)
    images, labels, held_images, held_labels = (
        torch.tensor(array, device=device) for array in (*data.training(), *data.validation())
    )
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for epoch in range(1, EPOCHS + 1):
        for rows in torch.randperm(len(labels)).split(BATCH):
            loss = torch.nn.functional.cross_entropy(model.train()(images[rows]), labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        with torch.no_grad():
            right = model.eval()(held_images).argmax(1) == held_labels
        print(f"epoch={epoch} loss={loss.item():.4f} accuracy={right.float().mean().item():.4f}")
    if checkpoint:
        save_file(model.state_dict(), checkpoint)


if __name__ == "__main__":
    main(*sys.argv[1:])
