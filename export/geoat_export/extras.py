"""What a command that reads a trained model says on a node."""

from functools import partial

from geoat_train.extras import needing_extra

needing_the_export_extra = partial(needing_extra, "export")
