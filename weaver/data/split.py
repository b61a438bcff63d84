"""The benchmarks' rule for splitting windows: cut them all, then split them in order."""

from dataclasses import dataclass

from weaver.errors import InputError

Ratios = tuple[float, float, float]
DEFAULT_RATIOS: Ratios = (7, 1, 2)


@dataclass(frozen=True)
class Split:
    """The first row of each window. Window s reads rows [s, s + history) and predicts the `horizon` rows after."""

    train: range
    validation: range
    test: range
    history: int
    horizon: int

    @property
    def train_rows(self) -> int:
        """How many leading rows the training windows cover: the span that statistics may be taken from."""
        return self.train.stop + self.history + self.horizon - 1


def split_windows(rows: int, history: int = 12, horizon: int = 12, ratios: Ratios = DEFAULT_RATIOS) -> Split:
    if history < 1 or horizon < 1:
        raise InputError(f"--history and --horizon must be at least 1, not {history} and {horizon}")
    if len(ratios) != 3 or min(ratios) <= 0:
        raise InputError(f"the split must be three positive shares, such as 7:1:2, not {ratios}")
    windows = max(rows - history - horizon + 1, 0)
    train, validation = (round(windows * share / sum(ratios)) for share in ratios[:2])
    if min(train, validation, windows - train - validation) < 1:
        raise InputError(
            f"too short: {rows} steps give {windows} windows of {history} + {horizon} steps, too few to train, "
            "validate and test on; use more data, or a smaller --history or --horizon"
        )
    test_start = train + validation
    return Split(range(train), range(train, test_start), range(test_start, windows), history, horizon)
