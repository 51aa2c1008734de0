"""What every search for edits has in common: batching, its options, and the tagger."""

import abc
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from sst_jax.data.tokens import Ids, Ragged
from sst_jax.errors import UserError
from sst_jax.methods.fill.config import SearchConfig, TransferConfig
from sst_jax.methods.fill.ranking import TransferBatch
from sst_jax.methods.fill.tagger import TrainedTagger
from sst_jax.methods.rewriting import Candidates, TokenRewrites

_MAX_PROPOSAL_COUNT = 2**18
REVISING_MASKINGS, REVISING_BEAMS = 7, 3


class EditRewriter(abc.ABC):
    if TYPE_CHECKING:

        @property
        def tagger(self) -> TrainedTagger | None: ...

    @abc.abstractmethod
    def _search(self, batch: TransferBatch, options: SearchConfig) -> Candidates:
        """Return scored candidates for the sentences of `batch`."""

    def rank_rewrites(
        self, sentences: Ragged, source: Ids, target: Ids, options: SearchConfig, count: int = 1
    ) -> Candidates:
        """Return up to `count` rewrites of each sentence, by sentence and then best first."""
        proposal_count = options.beams * (1 + options.maskings)
        proposal_count += bool(options.revisions) * REVISING_BEAMS * (1 + REVISING_MASKINGS)
        size, parts = _MAX_PROPOSAL_COUNT // proposal_count, []
        for start in range(0, len(sentences), size):
            part = slice(start, start + size)
            part_sentences = sentences.slice_rows(part.start, part.stop)
            candidates = self._search(
                TransferBatch(part_sentences, source[part], target[part]), options
            )
            parts.append(
                candidates._replace(sentence=candidates.sentence + start).take(
                    candidates.find_best_rows(count)
                )
            )
        return Candidates.concatenate(parts)

    def __call__(
        self, sentences: Ragged, source: Ids, target: Ids, options: TransferConfig
    ) -> TokenRewrites:
        """A sentence with no valid proposal is returned unchanged."""
        if not len(sentences):
            return TokenRewrites(sentences)
        count = options.candidates
        if not options.beams:
            if self.tagger is None:
                raise UserError("beams 0 needs a run of fill that has finished its tagger stage")
            if count > 1 or options.ranks:
                raise UserError("beams 0 is one pass, with no candidates, maskings or revisions")
            return self.tagger(sentences, target, options.strength)
        if count > 1:
            beams, shortlist = max(options.beams, count + 2), max(options.shortlist, count)
            options = replace(options, beams=beams, shortlist=shortlist)
        # The whole shortlist, since the text layer may discard the best rewrites.
        candidates = self.rank_rewrites(sentences, source, target, options, options.shortlist)
        best = candidates.take(candidates.find_best_rows(1))
        rewrites = sentences.replace_rows(best.sentence, best.tokens)
        log_probs = None
        if best.log_probs is not None:
            log_probs = np.full(len(sentences), -np.inf, np.float32)
            log_probs[best.sentence] = best.log_probs
        return TokenRewrites(rewrites, None, candidates if options.ranks else None, log_probs)
