"""LAION's CLAP: an HTS-AT (a Swin transformer over a folded spectrogram) and its projection.

Swin rolls and cuts its grid of tokens into windows before every attention, and undoes both after it. Nothing
else in a block cares about the tokens' order, so here each block reorders them once and leaves them so.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from geoat_edge.model.logmel import FrontEnd
from geoat_train.backbones.base import (
    Architecture,
    Backbone,
    BandNorm,
    Weights,
    add_silent_channel,
    as_channels,
)
from geoat_train.backbones.transformer import Block, as_blocks
from geoat_train.backbones.weights import TRANSFORMERS_FILES, find_file, read_config, read_weights, renamed

IMAGE_SIDE = 256
STRIPS = 4  # the spectrogram is cut along time into strips, which are stacked into a square
EPS = 1e-5
APART = -100.0  # the attention bias between tokens that only the roll has made neighbours


def _tiles(grid: Tensor, side: int) -> Tensor:
    """A square grid as (tiles, side * side)."""
    return grid.unfold(0, side, side).unfold(1, side, side).reshape(-1, side * side)


class Reorder(nn.Module):
    """Moves tokens from one order to another. An order lists the grid cell at each position."""

    source: Tensor

    def __init__(self, before: Tensor, after: Tensor) -> None:
        super().__init__()
        self.register_buffer("source", before.argsort()[after], persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens.index_select(1, self.source)


class WindowBlock(Block):
    offsets: Tensor
    apart: Tensor | None

    def __init__(
        self, width: int, heads: int, dropout: float, order: Tensor, window: int, shifted: bool
    ) -> None:
        super().__init__(width, heads, 4 * width, EPS, dropout)
        side = round(len(order) ** 0.5)
        shift = window // 2 if shifted and side > window else 0
        cells = _tiles(torch.arange(side * side).view(side, side).roll((-shift, -shift), (0, 1)), window)
        self.order = cells.flatten()
        self.reorder = nn.Identity() if torch.equal(order, self.order) else Reorder(order, self.order)
        self.position_bias = nn.Parameter(torch.zeros((2 * window - 1) ** 2, heads))
        place = _tiles(torch.arange(window)[:, None] * (2 * window - 1) + torch.arange(window), window)[0]
        self.register_buffer("offsets", place[:, None] - place + place[-1], persistent=False)
        region = 2 * (cells // side < shift) + (cells % side < shift)
        apart = APART * (region[:, None, :, None] != region[:, None, None, :])
        self.register_buffer("apart", apart if shift else None, persistent=False)

    def attend(self, qkv: Tensor) -> Tensor:
        batch, size = qkv.shape[0], len(self.offsets)
        windows = qkv.reshape(-1, size, *qkv.shape[2:])
        query, key, value = (part.transpose(1, 2) for part in windows.unbind(2))
        bias = self.position_bias[self.offsets].permute(2, 0, 1)[None]
        if self.apart is not None:
            bias = bias + self.apart
        scores = (query * query.shape[-1] ** -0.5) @ key.transpose(2, 3)
        biased = scores.unflatten(0, (batch, -1)) + bias.to(scores.dtype)
        return (biased.flatten(0, 1).softmax(dim=-1) @ value).transpose(1, 2)

    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(self.reorder(tokens))


class Merge(nn.Module):
    """Joins each 2 x 2 group of tokens into one of twice the width, and leaves them in reading order."""

    def __init__(self, width: int, order: Tensor) -> None:
        super().__init__()
        side = round(len(order) ** 0.5)
        groups = _tiles(torch.arange(side * side).view(side, side), 2)[:, [0, 2, 1, 3]]
        self.order = torch.arange(len(groups))
        self.reorder = Reorder(order, groups.flatten())
        self.norm = nn.LayerNorm(4 * width, EPS)
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.reduction(
            self.norm(self.reorder(tokens).reshape(-1, len(self.order), 4 * tokens.shape[2]))
        )


class Stretch(nn.Module):
    """Bicubic resampling along time, as a weighted sum of four frames, which every runtime computes alike."""

    taps: Tensor
    weights: Tensor

    def __init__(self, frames: int, stretched: int) -> None:
        super().__init__()
        identity = torch.eye(frames)[None, None]
        matrix = functional.interpolate(identity, (stretched, frames), mode="bicubic", align_corners=True)[
            0, 0
        ]
        taps = matrix.abs().topk(4).indices
        self.register_buffer("taps", taps.flatten(), persistent=False)
        self.register_buffer("weights", matrix.gather(1, taps)[..., None], persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        return (frames.index_select(1, self.taps).unflatten(1, (-1, 4)) * self.weights).sum(dim=2)


class Clap(Backbone):
    front_end = FrontEnd(
        sample_rate=48000, frame_length=1024, fft_size=1024, hop=480,
        mels=64, mel_scale="htk", low_hz=50, high_hz=14000,
    )  # fmt: skip
    default_weights = "laion/clap-htsat-fused"

    def __init__(
        self, first_width: int, depths: list[int], heads: list[int], patch: int, window: int, width: int,
        dropout: float,
    ) -> None:  # fmt: skip
        super().__init__()
        self.width, self.depths, self.heads, self.window = width, depths, heads, window
        self.batch_norm = BandNorm(self.front_end.mels)
        self.stretch = Stretch(self.front_end.frames, STRIPS * IMAGE_SIDE)
        self.patches = nn.Conv2d(1, first_width, patch, patch)
        self.patch_norm = nn.LayerNorm(first_width, EPS)
        self.stages = nn.Sequential()
        order = torch.arange((IMAGE_SIDE // patch) ** 2)
        for number, depth in enumerate(depths):
            stage, stage_width = nn.Sequential(), first_width * 2**number
            for layer in range(depth):
                block = WindowBlock(
                    stage_width, heads[number], dropout, order, window, shifted=layer % 2 == 1
                )
                stage.append(block)
                order = block.order
            if number < len(depths) - 1:
                stage.add_module("merge", merge := Merge(stage_width, order))
                order = merge.order
            self.stages.append(stage)
        self.norm = nn.LayerNorm(stage_width, EPS)
        self.linear1 = nn.Linear(stage_width, width)
        self.linear2 = nn.Linear(width, width)

    @classmethod
    def read(cls, source: str) -> tuple[Architecture, Weights]:
        config = read_config(source)["audio_config"]
        if not config["enable_fusion"]:
            raise KeyError("enable_fusion; LAION's unfused models were trained on another filterbank")
        architecture = {
            "first_width": config["patch_embeds_hidden_size"],
            "depths": config["depths"],
            "heads": config["num_attention_heads"],
            "patch": config["patch_size"],
            "window": config["window_size"],
            "width": config["projection_dim"],
            "dropout": config["hidden_dropout_prob"],
        }
        rules = {
            r"^(audio_model\.audio_encoder|audio_projection)\.": "",
            r"^patch_embed\.proj": "patches",
            r"^patch_embed\.norm": "patch_norm",
            r"^layers\.(\d+)\.blocks": r"stages.\1",
            r"^layers\.(\d+)\.downsample": r"stages.\1.merge",
            r"attention\.[\w.]*relative_position_bias_table": "position_bias",
        }
        published = read_weights(find_file(source, *TRANSFORMERS_FILES), "audio_")
        return architecture, as_blocks(renamed(published, rules))

    def open_context_input(self) -> int:
        add_silent_channel(self.patches)
        return self.front_end.mels

    def forward(self, logmel: Tensor, context: Tensor | None = None) -> Tensor:
        frames = as_channels(self.stretch(self.batch_norm(logmel)), context)
        image = frames.unflatten(2, (STRIPS, IMAGE_SIDE)).transpose(3, 4).flatten(2, 3)
        tokens = self.patch_norm(self.patches(image).flatten(2).transpose(1, 2))
        pooled = self.norm(self.stages(tokens)).mean(dim=1)
        embedding = self.linear2(self.linear1(pooled).relu())
        # CLAP was trained on the embedding's direction alone. A root mean square of 1 suits the heads.
        return embedding * embedding.square().mean(dim=1, keepdim=True).rsqrt()
