"""The 28 classes of Geo-ATBench, spelt and grouped as in its files, and those of the built-in models."""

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

# The built-in models also tag what residents complain about.
STREET_LABELS: tuple[str, ...] = ("Road traffic", "Motorcycle", "Construction", "Alarm", "Ventilation")
BUILT_IN_LABELS: tuple[str, ...] = (*LABELS, *STREET_LABELS)
# Each of these is also Road traffic.
ROAD_VEHICLES: tuple[str, ...] = ("Car", "Bus", "Truck", "Motorcycle")
