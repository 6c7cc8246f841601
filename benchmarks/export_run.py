"""Export a trained run, at two sizes, and replay its test clips through geoat-edge against the trainer's mAP.

The clips become one recording of a ride, along which a made-up map has each clip's own tags.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from datetime import datetime, timedelta, timezone
from pathlib import Path

import gpxpy.gpx
import numpy as np
import soundfile

from geoat_edge.core.messages import WINDOW_S
from geoat_edge.maps.grid import METRES_PER_DEGREE
from geoat_train.data.clips import targets_of
from geoat_train.metrics import macro_map, micro_map
from geoat_train.run import load_run
from tests.support.processes import BIN, edge, json_lines
from tests.support.tiny_map import write_places

START = datetime(2027, 1, 1, tzinfo=timezone.utc)


def export(run, work, clips):
    command = [BIN / "geoat-export", "bundle", run.folder, "--out", work / "bundle", "--clips", str(clips)]
    _, status, usage = os.wait4(subprocess.Popen([*command, "--cache-dir", work / "cache"]).pid, 0)
    if status:
        sys.exit("geoat-export failed")
    print(
        f"{clips} clips: {usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB\n",
        flush=True,
    )


def write_ride(clips, side_m, work):
    """The ride stands still during each clip, two squares north of the one before."""
    stops = [(round(2 * side_m * number / METRES_PER_DEGREE, 6), 20.0) for number in range(len(clips))]
    write_places(work / "map.osm", {stop: clip.pairs for stop, clip in zip(stops, clips, strict=True)})
    segment = gpxpy.gpx.GPXTrackSegment()
    for second in range(len(clips) * WINDOW_S):
        time = START + timedelta(seconds=second)
        segment.points.append(gpxpy.gpx.GPXTrackPoint(*stops[second // WINDOW_S], time=time))
    document = gpxpy.gpx.GPX()
    document.tracks.append(gpxpy.gpx.GPXTrack())
    document.tracks[0].segments.append(segment)
    (work / "ride.gpx").write_text(document.to_xml())
    (rate,) = {clip.rate for clip in clips}
    with soundfile.SoundFile(work / "ride.wav", "w", rate, 1, "FLOAT") as file:
        for clip in clips:
            file.write(np.resize(clip.read()[0], WINDOW_S * rate))


def replay(run, work):
    clips, labels = run.clips("test"), run.config.labels
    write_ride(clips, run.config.square.side_m, work)
    place = ["--map", work / "map.osm", "--track", work / "ride.gpx", "--start", START.isoformat()]
    node = ["--model", work / "bundle", "--backend", "cpu", "--state-dir", work / "state"]
    records = json_lines(edge("replay", work / "ride.wav", "--scores", *place, *node))
    scores = np.array([[record["scores"][label] for label in labels] for record in records])
    backend = json.loads(edge("model", "info", "--json", *node).stdout)["backend"]
    print(f"{len(clips)} test clips{'trainer':>10}{backend:>10}{'change':>9}")
    for metric in (macro_map, micro_map):
        theirs, ours = run.metrics["test"][metric.__name__], metric(targets_of(clips, labels), scores)
        print(f"{metric.__name__:14}{theirs:10.4f}{ours:10.4f}{ours - theirs:+9.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a folder from geoat-train fit")
    run = load_run(parser.parse_args().run)
    with tempfile.TemporaryDirectory() as name:
        clips = len(run.clips("validation"))
        export(run, Path(name), clips // 10)
        export(run, Path(name), clips)  # BERT's rows are cached by now
        replay(run, Path(name))


if __name__ == "__main__":
    main()
