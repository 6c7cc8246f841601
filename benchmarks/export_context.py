"""CPU time for the context vector of 150 tags: the bundle's table against BERT, both on one thread."""

import random
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from geoat_edge.model.context import PairTable
from geoat_export.pair_table import common_pairs
from geoat_train.settings import DEFAULT_BERT
from geoat_train.text import bert_rows, load_text_model, load_tokenizer, pair_text

TAGS = 150


def cpu_ms(action, repeats):
    times = []
    for _ in range(repeats):
        began = time.process_time()
        action()
        times.append(time.process_time() - began)
    return 1000 * statistics.median(times)


def main():
    torch.set_num_threads(1)
    pairs = random.Random(0).sample(common_pairs(), TAGS)
    tokenizer, bert = load_tokenizer(DEFAULT_BERT), load_text_model("BertModel", DEFAULT_BERT)

    @torch.inference_mode()
    def with_bert():
        """Already loaded, and in batches of like length, which is the quickest way."""
        texts = sorted(map(pair_text, pairs), key=len)
        batches = (
            tokenizer(texts[at : at + 32], padding=True, return_tensors="pt") for at in range(0, TAGS, 32)
        )
        return torch.cat([bert(**batch).last_hidden_state[:, 0] for batch in batches]).mean(dim=0).numpy()

    with tempfile.TemporaryDirectory() as cache:
        rows = bert_rows(pairs, cache_dir=Path(cache))
    table = PairTable(pairs, rows, rows[0], "mean")
    ours, theirs = cpu_ms(lambda: table.vector(pairs), 200), cpu_ms(with_bert, 3)
    print(f"table {ours:.3f} ms, BERT {theirs:.0f} ms: {theirs / ours:,.0f} times less")
    print(f"largest difference between the vectors: {np.abs(table.vector(pairs) - with_bert()).max():.1e}")


if __name__ == "__main__":
    main()
