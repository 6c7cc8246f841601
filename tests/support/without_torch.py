"""An install without the extras."""

import os


def as_on_a_node(tmp_path):
    """Variables under which the workstation's packages cannot be imported."""
    (tmp_path / "node").mkdir()
    for name in ("torch", "transformers", "sklearn", "iterstrat"):
        (tmp_path / f"node/{name}.py").write_text(f"raise ModuleNotFoundError('absent', name='{name}')")
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path / "node"), *filter(None, [os.getenv("PYTHONPATH")])])}
