"""Scenes to fit on: a floor of noise or of a real place, sounds at a distance over it, and a microphone."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from geoat_edge.model.starter.hearing import FRONT_END
from geoat_train.starter import acoustics
from geoat_train.starter.acoustics import LENGTH, gain
from geoat_train.starter.sounds import COLUMNS, RATE, Sound, targets

MOST_SOUNDS = 4
# The chances of 0 to 3 classes over a floor.
_OVER_QUIET, _OVER_A_STREET = (0.12, 0.28, 0.36, 0.24), (0.1, 0.45, 0.35, 0.1)
_OTHER_SOUND_SHARE = 0.35
# These blend into a street's roar, so they must stand further out of it to be known.
_BLENDING = frozenset(
    {"Road traffic", "Tram", "Train", "Metro", "Plane", "Helicopter", "Ventilation"}
    | {"Wind", "Waves", "Falling water/Rain", "Flowing water"}
)
_PROMINENCE_DB, _BLENDING_DB, _DROWNING_DB = (-4, 16), 8, 8
# The classes that streets hold most are drawn more often over them.
_COMMON = frozenset({"Dog", "Music", "Vehicle horn", "Siren", "Alarm", "Construction"})
_SHORT_SHARE, _THUMP_SHARE = 0.08, 0.03


@dataclass
class Scene:
    samples: np.ndarray
    present: frozenset[str] = frozenset()
    unsure: frozenset[str] = frozenset()
    sounds: list[int] = field(default_factory=list)  # those mixed in, as indices into the mixer's
    site: str = ""  # of its floor

    @property
    def targets(self) -> np.ndarray:
        return targets(self.present, self.unsure)


SceneMaker = Callable[[int], Scene]  # a number always gives the same scene


class Mixer:
    def __init__(self, sounds: Sequence[Sound]) -> None:
        self.sounds = sounds
        sites: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, sound in enumerate(sounds):
            sites[min(sound.labels, key=COLUMNS.index, default="")][sound.site].append(index)
        self._sites = {label: list(by_site.values()) for label, by_site in sites.items()}
        self._labels = sorted(filter(None, sites))

    def over_quiet(self, rng: Generator) -> Scene:
        """Close sounds, over little noise."""
        scene = Scene(acoustics.steady_noise(rng) * gain(rng.uniform(-50, -14)))
        for index in self._draw(rng, _OVER_QUIET, favoured=frozenset()):
            track = acoustics.at_a_distance(_placed(self.sounds[index].samples, rng), rng, far=False)
            self._add(scene, index, track * (gain(rng.uniform(-7, 7)) / acoustics.loudest_rms(track)))
        return scene

    def over(self, floor: Scene, rng: Generator) -> Scene:
        """Faint, distant sounds over a street."""
        powers = acoustics.band_powers(floor.samples)
        scene = Scene(floor.samples.copy(), unsure=floor.unsure | floor.present, site=floor.site)
        drowned = False
        for index in self._draw(rng, _OVER_A_STREET, _COMMON):
            sound = self.sounds[index]
            track = acoustics.at_a_distance(_placed(sound.samples, rng), rng, far=True)
            blends = bool(sound.labels & _BLENDING)
            decibels = rng.uniform(*_PROMINENCE_DB) + blends * _BLENDING_DB
            self._add(scene, index, track * (gain(decibels) / acoustics.prominence(track, powers)))
            drowned |= decibels > _DROWNING_DB
        if not drowned:
            scene.present |= floor.present
        return scene

    def alone(self, rng: Generator) -> Scene:
        """One sound, as the front end fills a window with it."""
        index = self._pick(str(rng.choice(list(self._sites))), rng)
        scene = as_floor(sound := self.sounds[index], rng)
        if len(sound.samples) < RATE * FRONT_END.shortest_repeated_s:
            scene.samples = np.pad(sound.samples, (0, LENGTH - len(sound.samples)))
        return replace(scene, sounds=[index], site="")

    def any_sound(self, rng: Generator) -> Sound:
        """Sounds outside the classes are the most varied, so they are drawn more often."""
        outside = "" in self._sites and rng.random() < _OTHER_SOUND_SHARE
        return self.sounds[self._pick("" if outside else str(rng.choice(list(self._sites))), rng)]

    def _draw(self, rng: Generator, shares: Sequence[float], favoured: frozenset[str]) -> list[int]:
        odds = np.array([3.0 if label in favoured else 1.0 for label in self._labels])
        count = min(rng.choice(len(shares), p=shares), len(odds))
        wanted = list(rng.choice(self._labels, count, replace=False, p=odds / odds.sum())) if count else []
        if "" in self._sites and rng.random() < _OTHER_SOUND_SHARE:
            wanted.append("")
        return [self._pick(label, rng) for label in wanted]

    def _pick(self, label: str, rng: Generator) -> int:
        return int(rng.choice(self._sites[label][rng.integers(len(self._sites[label]))]))

    def _add(self, scene: Scene, index: int, track: np.ndarray) -> None:
        scene.samples += track
        scene.present |= self.sounds[index].labels
        scene.unsure |= self.sounds[index].unsure
        scene.sounds.append(index)


def quiet_scenes(sounds: Sequence[Sound]) -> SceneMaker:
    """Close sounds over near silence, through a perfect microphone."""
    mixer = Mixer(sounds)

    def scene(number: int) -> Scene:
        loud = mixer.over_quiet(np.random.default_rng([2, number]))
        return replace(loud, samples=loud.samples * gain(-30))

    return scene


def mixed_scenes(sounds: Sequence[Sound], floors: Sequence[Sound]) -> SceneMaker:
    """Sounds over near silence, over noise and over `floors`; and some of each alone."""
    mixer, sites = Mixer(sounds), defaultdict(list)
    for floor in floors:
        sites[floor.site].append(floor)
    by_site = list(sites.values())

    def scene(number: int) -> Scene:
        rng = np.random.default_rng(number)
        if (kind := rng.random()) < 0.36:
            return recorded(mixer.over_quiet(rng), rng)
        if kind < 0.46:
            return recorded(mixer.alone(rng), rng)
        floor = Scene(acoustics.steady_noise(rng))
        if by_site and rng.random() < 0.8:
            own = by_site[rng.integers(len(by_site))]
            floor = as_floor(own[rng.integers(len(own))], rng)
        return recorded(floor if kind < 0.56 else mixer.over(floor, rng), rng)

    return scene


def odd_scenes(sounds: Sequence[Sound], floors: Sequence[Sound]) -> SceneMaker:
    """Sounds far from their pitch, or backwards. Unlabelled, they show a pupil more of its teacher."""
    mixer = Mixer(sounds)

    def scene(number: int) -> Scene:
        rng = np.random.default_rng([3, number])
        under = (
            as_floor(floors[int(rng.integers(len(floors)))], rng).samples if floors and number % 2 else None
        )
        samples = (acoustics.steady_noise(rng) if under is None else under) * gain(rng.uniform(-50, -10))
        for _ in range(rng.integers(1, 4)):
            sound = acoustics.at_speed(mixer.any_sound(rng).samples, rng.normal(0, 0.4))
            track = _placed(sound[:: rng.choice([1, 1, -1])], rng)
            track = acoustics.at_a_distance(track, rng, far=rng.random() < 0.3)
            samples += track * (gain(rng.uniform(-7, 7)) / acoustics.loudest_rms(track))
        return recorded(Scene(samples, unsure=frozenset(COLUMNS)), rng)

    return scene


def thump_scene(number: int) -> Scene:
    """Nothing but a microphone that is powered up."""
    rng = np.random.default_rng([4, number])
    thump = acoustics.thump(rng) * gain(rng.uniform(10, 90)) * rng.choice([-1, 1])
    return Scene((acoustics.unit_rms(acoustics.steady_noise(rng) + thump) * gain(-30)).astype(np.float32))


def street_scenes(sounds: Sequence[Sound], streets: Sequence[Sound]) -> SceneMaker:
    """Each of `streets` as it is; then, round after round, through other microphones and under `sounds`."""
    mixer = Mixer(sounds)

    def scene(number: int) -> Scene:
        rng, (turn, index) = np.random.default_rng([1, number]), divmod(number, len(streets))
        if turn == 0:
            return as_recorded(streets[index])
        floor = as_floor(streets[index], rng)
        return recorded(mixer.over(floor, rng) if turn % 3 else floor, rng)

    return scene


def as_recorded(sound: Sound) -> Scene:
    return Scene(sound.samples, sound.labels, sound.unsure, site=sound.site)


def as_floor(sound: Sound, rng: Generator) -> Scene:
    """A recording at another speed and from another moment on, filling the window."""
    samples = acoustics.at_speed(sound.samples, -abs(rng.normal(0, 0.06)))
    if len(samples) < LENGTH // 2 or rng.random() < 0.7:
        samples = np.roll(samples, rng.integers(len(samples)))
    return replace(as_recorded(sound), samples=acoustics.unit_rms(np.resize(samples, LENGTH)))


def recorded(scene: Scene, rng: Generator) -> Scene:
    """As some node would hear it: through its microphone, at times with a fault or cut short."""
    samples = acoustics.unit_rms(acoustics.through_a_microphone(scene.samples, rng))
    present, unsure, sounds = scene.present, scene.unsure, scene.sounds
    if rng.random() < (_THUMP_SHARE if present else 5 * _THUMP_SHARE):
        decibels = rng.uniform(0, 30 if present else 90)
        samples = acoustics.unit_rms(samples + acoustics.thump(rng) * gain(decibels) * rng.choice([-1, 1]))
    if rng.random() < _SHORT_SHARE:
        length = int(RATE * FRONT_END.shortest_repeated_s * 2 ** rng.uniform(-4.5, 0))
        start = rng.integers(LENGTH - length)
        if rng.random() < 0.5:
            start = np.clip(np.abs(samples).argmax() - rng.integers(length), 0, LENGTH - length)
        samples, present, unsure = samples[start : start + length], frozenset(), unsure | present
        sounds = []
    return Scene((samples * gain(-30)).astype(np.float32), present, unsure, sounds, scene.site)


def _placed(samples: np.ndarray, rng: Generator) -> np.ndarray:
    """Played faster or slower, and then cut short, left whole or looped."""
    samples = acoustics.at_speed(samples, rng.normal(0, 0.13))
    choice = rng.random()
    if choice < 0.3 and len(samples) > 2 * RATE:
        samples = np.resize(np.roll(samples, rng.integers(len(samples))), LENGTH)
    elif choice < 0.55 and len(samples) > 3 * RATE:
        length = rng.integers(RATE, len(samples))
        start = np.clip(np.abs(samples).argmax() - rng.integers(length), 0, len(samples) - length)
        samples = samples[start : start + length]
    fade = np.minimum(1, np.arange(len(samples), dtype=np.float32) / rng.choice([80, 80, 1600]))
    start = rng.integers(LENGTH - len(samples) + 1)
    return np.pad(samples * fade * fade[::-1], (start, LENGTH - start - len(samples)))
