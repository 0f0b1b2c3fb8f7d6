"""Ordinary operations, each in the form that is fastest on the device at hand.

This is the only place where the models ask which device they are on. The tests in tests/layers
hold each fast form to the plain one, and docs/performance.md gives what each gains.
"""
