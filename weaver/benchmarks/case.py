"""What to measure and how thoroughly. Imports no torch."""

from dataclasses import dataclass

OPS = {
    "kronecker_attention": "kronecker",
    "kronecker_matmul": "matmul",
    "tanimoto_scores": "scores",
    "masked_attention": "masked",
    "attention_over_time": "time",  # `masked_attention` without a mask, on a transposed view
}
DTYPES = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


@dataclass(frozen=True)
class Case:
    """Values are (batch, steps, nodes, heads, width), and queries and keys have the same width."""

    op: str
    nodes: int
    batch: int = 1
    steps: int = 12
    heads: int = 8
    width: int = 16
    dtype: str = "float32"
    score: str = "tanimoto"  # for `kronecker_attention`
    mask: str | None = None  # "k10": each node's 10 nearest; "40pct": that share of the pairs; or a real mask's name
    backward: bool = True
    bias: bool = False  # learned: one for each pair and head
    present: bool = False  # the last nodes of each batch item are padding
    causal: bool = False
    dropout: float = 0.0
    weights: bool = False  # they are returned too
    graphs: int = 1  # if more, the nodes are a batch of graphs, and every call builds its mask from an edge list

    @property
    def additions(self) -> list[str]:
        named = [name for name in ("bias", "present", "causal", "dropout", "weights") if getattr(self, name)]
        return named + ["rebuilt"] * (self.graphs > 1)

    @property
    def name(self) -> str:
        steps = "" if self.op == "tanimoto_scores" else f"p{self.steps}"
        parts = (
            OPS.get(self.op, self.op),
            self.score if self.op == "kronecker_attention" else None,
            f"n{self.nodes}",
            self.mask,
            *self.additions,
            f"b{self.batch}{steps}h{self.heads}d{self.width}",
            DTYPES[self.dtype],
            None if self.backward else "forward",
        )
        return "-".join(filter(None, parts))

    @property
    def function(self) -> str:
        """The public operator that runs it."""
        return "masked_attention" if self.op == "attention_over_time" else self.op

    @property
    def linear(self) -> bool:
        """Whether associativity spares the N x N matrix."""
        unmasked = self.mask is None and not self.bias
        return self.op == "kronecker_attention" and self.score in ("dot", "cosine") and unmasked

    @property
    def value_elements(self) -> int:
        return self.batch * self.steps * self.nodes * self.heads * self.width

    def flops(self, pairs: int) -> int:
        """Of the matrix products alone, with `pairs` allowed node pairs; the backward pass scores each once more."""
        columns = self.steps * self.width
        scoring, applying = 0, self.nodes * self.steps * columns  # multiply-adds per batch and head
        if self.op == "tanimoto_scores":
            scoring, applying = pairs * self.width, 0
        elif self.op == "masked_attention":
            scoring = applying = pairs * columns
        elif self.op == "attention_over_time":
            scoring = applying
        elif self.linear:
            applying = (2 * self.nodes + self.steps) * self.width * columns
        else:
            scoring = 0 if self.op == "kronecker_matmul" else pairs * self.width
            applying += pairs * columns
        return 2 * self.batch * self.heads * (4 * scoring + 3 * applying if self.backward else scoring + applying)


@dataclass(frozen=True)
class Effort:
    seconds: float = 1.5  # of timing; more where three rounds take longer
    compile: bool = True
    without: tuple[str, ...] = ("KeOps",)  # peers to leave out; KeOps compiles six modules for every new width
    details: bool = True  # peak memory, the times on oneDNN and the share of the ceiling
    warm: bool = False  # only fill the compilers' caches
