"""A 12-layer transformer. One layer overwrites the attention that its softmax saved."""

import torch
from torch import nn

WIDTH, HEADS, TOKENS = 64, 4, 16


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.ignores_first_token = False

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        weights = (q @ k.mT / k.shape[-1] ** 0.5).softmax(-1)
        if self.ignores_first_token:
            weights[..., 0] = 0  # the fault
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention = Attention()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 256), nn.GELU(), nn.Linear(256, WIDTH))

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(100, WIDTH), nn.Linear(WIDTH, 100)
        self.layers = nn.Sequential(*(Layer() for _ in range(12)))

    def forward(self, tokens):
        return self.head(self.layers(self.embedding(tokens)))


model = Transformer()
model.layers[7].attention.ignores_first_token = True
tokens = torch.randint(100, (2, TOKENS))
loss = nn.functional.cross_entropy(model(tokens).mT, tokens)
loss.backward()
