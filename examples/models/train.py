"""Trains at full size. `python train.py cnn --save cnn.safetensors` made the checkpoint here."""

import argparse
import os

import data
import nets
import torch
from safetensors.torch import save_file

BATCH = 32


def main(name, epochs, learning_rate, save):
    torch.manual_seed(0)
    device = os.environ.get("CIFLOW_DEVICE") or "cpu"
    model = {"cnn": nets.Cnn, "vit": nets.Transformer}[name]().to(device)
    images, labels, held_images, held_labels = (
        torch.tensor(array, device=device) for array in (*data.training(), *data.validation())
    )
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for epoch in range(1, epochs + 1):
        for rows in torch.randperm(len(labels)).split(BATCH):
            loss = torch.nn.functional.cross_entropy(model.train()(images[rows]), labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        with torch.no_grad():
            right = model.eval()(held_images).argmax(1) == held_labels
        print(f"epoch={epoch} loss={loss.item():.4f} accuracy={right.float().mean().item():.4f}")
    if save:
        save_file(model.state_dict(), save)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("name", choices=["cnn", "vit"])
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--learning-rate", type=float, default=2e-3)
    parser.add_argument("--save")
    main(**vars(parser.parse_args()))
