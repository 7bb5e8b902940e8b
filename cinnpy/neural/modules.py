"""Two small neural networks over `extract_tensors`, in PyTorch. `models` wraps them."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from cinnpy.features.tensor_rows import ACCESS_COLUMNS, DEVICE, LOOP_COLUMNS
from cinnpy.models.boosting import LARGEST_ERROR

Batch = dict[str, tuple[Tensor, Tensor]]  # For each kind of tensor, its values and its mask.

WIDTH, SUMMARY_WIDTH = 64, 32
ACCESSES_OF_STORE = 4  # Its own cell and three loads. Further loads are added to the last.
STORE, WRITES = ACCESS_COLUMNS.index("store"), ACCESS_COLUMNS.index("writes")


def _squashed(values: Tensor) -> Tensor:
    """Counts span orders of magnitude."""
    return torch.asinh(values) / 3


def _layers(*widths: int) -> nn.Sequential:
    pairs = pairwise(widths)
    return nn.Sequential(*(part for pair in pairs for part in (nn.Linear(*pair), nn.SiLU())))


def _by_store(batch: Batch) -> tuple[Tensor, Tensor]:
    """Each store's accesses side by side in one row, and a mask of the stores that exist."""
    values, mask = batch["accesses"]
    starts = values[..., WRITES] > 0
    rows = torch.arange(values.shape[1])
    place = (rows - (rows * starts).cummax(dim=1).values).clamp(max=ACCESSES_OF_STORE - 1)
    slots = (values[..., STORE].long() * ACCESSES_OF_STORE + place) * mask
    count = int(starts.sum(dim=1).max())
    table = torch.zeros(len(values), count * ACCESSES_OF_STORE, values.shape[2])
    table.scatter_add_(1, slots[..., None].expand_as(values), _squashed(values))
    return table.reshape(len(values), count, -1), torch.arange(count) < starts.sum(1, keepdim=True)


def _pooled(rows: Tensor, mask: Tensor) -> Tensor:
    """The sum and the maximum over the rows that exist."""
    present = rows * mask[..., None]
    return torch.cat([present.sum(dim=1) / 4, present.amax(dim=1)], dim=-1)


class ReferenceNetwork(nn.Module):
    """One perceptron reads each store and one each loop. A third reads their pools and the device.

    It predicts a kernel's log speed-up over its baseline, as every learner does.
    """

    kinds = ("accesses", "loops", "target")

    def __init__(self) -> None:
        super().__init__()
        self.stores = _layers(ACCESSES_OF_STORE * len(ACCESS_COLUMNS), 2 * WIDTH, WIDTH)
        self.loops = _layers(len(LOOP_COLUMNS), WIDTH // 2, WIDTH // 2)
        self.summary = _layers(3 * WIDTH + len(DEVICE), 2 * WIDTH, SUMMARY_WIDTH)
        self.head = nn.Linear(SUMMARY_WIDTH, 1)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each kernel's log speed-up, and the last layer's inputs."""
        (stores, has_store), (loops, has_loop) = _by_store(batch), batch["loops"]
        # A kernel may have no loop that runs twice, and a pool needs a row.
        loops, has_loop = (
            nn.functional.pad(loops, (0, 0, 0, 1)),
            nn.functional.pad(has_loop, (0, 1)),
        )
        parts = [
            _pooled(self.stores(stores), has_store),
            _pooled(self.loops(_squashed(loops)), has_loop),
            _squashed(batch["target"][0][:, 0]) / 3,
        ]
        summary = self.summary(torch.cat(parts, dim=-1))
        return self.head(summary)[:, 0], summary

    @staticmethod
    def loss(outputs: Tensor, labels: Tensor, level_weights: Tensor) -> Tensor:
        """Return the default model's loss. Each row holds kernels of one task."""
        errors = outputs - labels

        def huber(values: Tensor) -> Tensor:
            zeros = torch.zeros_like(values)
            return nn.functional.huber_loss(values, zeros, reduction="none", delta=LARGEST_ERROR)

        within = errors - errors.median(dim=1, keepdim=True).values
        return (huber(within) + level_weights * huber(errors)).mean()


class StoreSum(nn.Module):
    """TenSet's recipe: a perceptron reads each store, and another reads the sum over the stores."""

    kinds = ("accesses",)

    def __init__(self) -> None:
        super().__init__()
        self.stores = _layers(ACCESSES_OF_STORE * len(ACCESS_COLUMNS), 2 * WIDTH, 2 * WIDTH)
        self.summary = _layers(2 * WIDTH, 2 * WIDTH, SUMMARY_WIDTH)
        self.head = nn.Linear(SUMMARY_WIDTH, 1)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each program's score, and the last layer's inputs."""
        stores, has_store = _by_store(batch)
        summary = self.summary((self.stores(stores) * has_store[..., None]).sum(dim=1) / 4)
        return self.head(summary)[:, 0], summary

    @staticmethod
    def loss(outputs: Tensor, speeds: Tensor, _: Tensor) -> Tensor:
        """A logistic loss on each pair of one task, weighted by its difference in speed."""
        leads = outputs[:, :, None] - outputs[:, None, :]
        gains = (speeds[:, :, None] - speeds[:, None, :]).clamp(min=0)
        return (gains * nn.functional.softplus(-leads)).mean()
