"""A GPT-2 and a ResNet of any size, which need no download, and a training step for each."""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(0.1)
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
        )

    def forward(self, x, mask, cache=None):
        """With a cache, which is a list, x is the one next token."""
        q, k, v = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if cache is None:
            y = F.scaled_dot_product_attention(q, k, v, mask, 0.1, is_causal=mask is None)
        else:
            cache[:] = (
                (torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2)) if cache else (k, v)
            )
            y = F.scaled_dot_product_attention(q, *cache)
        x = x + self.dropout(self.mix(y.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.feed(x))


class Gpt2(nn.Module):
    def __init__(self, words=50257, length=1024, width=768, heads=12, layers=12):
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(length, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        for table in (self.words, self.places):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, ids, mask=None):
        """The loss of predicting each word from those before it."""
        x = self.words(ids) + self.places(torch.arange(ids.shape[1], device=ids.device))
        for block in self.blocks:
            x = block(x, mask)
        logits = F.linear(self.norm(x), self.words.weight)
        return F.cross_entropy(
            logits.flatten(0, 1), F.pad(ids[:, 1:], (0, 1), value=-100).flatten()
        )

    @torch.no_grad()
    def decode(self, ids, count):
        """Greedily, from one word for each sample."""
        caches = [[] for _ in self.blocks]
        for position in range(count):
            x = self.words(ids) + self.places.weight[position]
            for block, cache in zip(self.blocks, caches, strict=True):
                x = block(x, None, cache)
            ids = F.linear(self.norm(x), self.words.weight).argmax(2)
        return ids


def _normalised(inputs, outputs, taps, stride):
    convolution = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        first, second = _normalised(inputs, outputs, 3, stride), _normalised(outputs, outputs, 3, 1)
        self.path = nn.Sequential(first, nn.ReLU(inplace=True), second)
        self.skip = _normalised(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.path(x) + self.skip(x)).relu()


class ResNet(nn.Sequential):
    """ResNet-18 by default."""

    def __init__(self, classes=1000, width=64, strides=(1, 1, 2, 1, 2, 1, 2, 1)):
        layers = [_normalised(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        for stride in strides:
            layers.append(Residual(width, width := width * stride, stride))
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))

    def forward(self, images, labels):
        return F.cross_entropy(super().forward(images), labels)


def train_step(model, optimizer, *batch):
    optimizer.zero_grad()
    loss = model(*batch)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.detach()
