"""Datasets in OpenPSG's format: reading, registration, augmentation and loading."""
