"""The 28 classes of Geo-ATBench, spelt and grouped as in its published files."""

COARSE_GROUPS: dict[str, tuple[str, ...]] = {
    "Natural Sounds": (
        "Bird sounds", "Crickets", "Falling water/Rain", "Flowing water", "Waves", "Insects", "Wind",
    ),
    "Human Sounds": (
        "Speech", "Footsteps", "Dog", "Musical instrument", "Music", "Singing", "Shout or scream", "Laughter",
    ),
    "Sounds of Things": (
        "Car", "Plane", "Train", "Bell", "Boat", "Tram", "Vehicle horn", "Explosion", "Bus", "Siren", "Metro",
        "Helicopter", "Truck",
    ),
}  # fmt: skip

LABELS: tuple[str, ...] = tuple(label for group in COARSE_GROUPS.values() for label in group)
