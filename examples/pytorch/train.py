#!/usr/bin/env python3
"""Fit a small network to a sine wave for ten seconds, at the learning rate given."""

import json
import os
import sys
import time

import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cuda":
    # Nothing else keeps a job to its share of the GPU's memory.
    torch.cuda.set_per_process_memory_fraction(float(os.environ.get("ROOST_GPU_SHARE", "1")))

torch.manual_seed(0)
inputs = torch.linspace(-3, 3, 4096, device=device).unsqueeze(1)
model = torch.nn.Sequential(torch.nn.Linear(1, 256), torch.nn.Tanh(), torch.nn.Linear(256, 1)).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=float(sys.argv[1]))
losses: list[float] = []
end = time.monotonic() + 10
while time.monotonic() < end:
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs), inputs.sin())
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

gpus = [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]
print(json.dumps({"gpus": gpus, "steps": len(losses), "first_loss": losses[0], "loss": losses[-1]}))
