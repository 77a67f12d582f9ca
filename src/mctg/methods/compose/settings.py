from pydantic import Field, NonNegativeFloat

from mctg.core.settings import FrozenSettings, LoopSettings


class ComposeSettings(FrozenSettings, LoopSettings):
    learning_rate: float = Field(1e-3, gt=0, description="peak rate of AdamW")
    epochs: int = Field(2, ge=1, description="passes over the stored states")
    batch_size: int = Field(256, ge=1, description="positions an update")
    max_updates: int = Field(1000, ge=0, description="cap on updates; 0 is none")
    weight_decay: float = Field(0.1, ge=0, description="not on biases")
    validation: float = Field(0.08, ge=0, le=0.5, description="share of rows kept out")
    max_positions: int = Field(120_000, ge=1, description="states stored; it bounds memory")
    adapter_width: int = Field(256, ge=1, description="of the shared adapter")
    rank: int = Field(16, ge=0, description="of an attribute's term")
    head_dropout: float = Field(0.3, ge=0, lt=1)
    sparsity: float = Field(0.1, ge=0, description="the penalty on a term's size, in nats")
    balance: float = Field(0.5, ge=0, le=1, description="how far rare attributes are weighted up")
    use_names: bool = Field(True, description="let attribute names part confounded aspects")
    strength: float = Field(10.0, ge=0, description="0 is no control, 1 as trained, more guides")
    strengths: dict[str, NonNegativeFloat] = Field(default_factory=dict, description="by aspect")
    memory: float = Field(0.75, ge=0, le=1, description="evidence kept from one token to the next")
    plausible: float = Field(0.004, ge=0, le=1, description="least chance, against the likeliest")
    ramp: int = Field(8, ge=1, description="tokens over which guidance reaches its strength")
    pacing: float = Field(0.3, ge=0, description="the backbone's say, for a nat of excess surprise")
    best_of: int = Field(4, ge=1, description="N, the most drafts of a text")
    confidence: float = Field(0.9, gt=0, le=1, description="a draft this likely right is kept")
