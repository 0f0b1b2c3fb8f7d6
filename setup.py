"""Ships the top-level configs/ inside the package. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["psg_blip*"]), "psg_blip.configs"],
    py_modules=["psg_blip_cli"],
    package_dir={"psg_blip": "psg_blip", "psg_blip.configs": "configs"},
    package_data={
        "psg_blip": ["weights/**/*"],
        "psg_blip.configs": ["**/*.yaml"],
        "psg_blip.ready_made": ["tables/*.csv"],
        "psg_blip.visualisation": ["**/*.html", "**/*.css", "**/*.js"],
    },
)
