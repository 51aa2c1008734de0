"""The settings of an evaluation. Nothing here imports JAX or scikit-learn."""

from sst_jax.config import Settings, Size
from sst_jax.errors import UserError

PRETRAINED_METRICS = ("acc_general", "ppl", "d_ppl", "bertscore")
TFIDF = "tfidf"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class EvaluationConfig(Settings, frozen=True):
    """Each model is a hub name or a local directory."""

    metrics: str = "acc_general,ppl"
    """Comma-separated metrics that need a pretrained model: acc_general, ppl, d_ppl, bertscore.
    all selects all four, and basic selects none."""
    judge: str = TFIDF
    """The acc_domain classifier: tfidf, a BERT-like model, or another run's directory."""
    general_judge: str = SST2
    """The acc_general classifier, with the same choices. The default classifies sentiment."""
    judge_labels: str = ""
    """Maps a custom judge's labels to styles, as in LABEL_0=negative,LABEL_1=positive."""
    language_model: str = "openai-community/gpt2"
    """The GPT-2 model for ppl and d_ppl."""
    finetune_sentences: Size = 2000
    """The number of training sentences to fine-tune the d_ppl model on, for one epoch."""
    bertscore_model: str = "FacebookAI/roberta-large"
    """The encoder for bertscore."""
    bertscore_layer: Size = 17
    """The encoder layer whose hidden states bertscore compares."""

    @property
    def pretrained_metrics(self) -> tuple[str, ...]:
        names = {name.strip() for name in self.metrics.split(",")} - {"basic"}
        if unknown := names - {*PRETRAINED_METRICS, "all"}:
            raise UserError(
                f"unknown metric {min(unknown)!r}; give all, basic, or some of "
                f"{','.join(PRETRAINED_METRICS)}. The other columns are always computed"
            )
        return tuple(name for name in PRETRAINED_METRICS if names & {name, "all"})

    @property
    def label_styles(self) -> dict[str, str]:
        pairs = [pair.split("=") for pair in self.judge_labels.split(",") if pair]
        if any(len(pair) != 2 for pair in pairs):
            raise UserError("judge_labels must be comma-separated LABEL=STYLE pairs")
        return {label.strip().casefold(): style.strip() for label, style in pairs}

    def get_label_styles(self, judge: str) -> dict[str, str]:
        """Return the label map for `judge`; empty for SST-2 if `self.judge` is a custom model."""
        return self.label_styles if judge != SST2 or self.judge in (TFIDF, SST2) else {}

    def check(self) -> None:
        _ = self.pretrained_metrics, self.label_styles
