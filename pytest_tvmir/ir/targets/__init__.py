"""Targets, their devices and their compilers.

Read `devices` first: it says what this machine can build for and run on. `schedules` checks that a
module is fit for a GPU. Where there is none, `emulator` runs CUDA on the CPU, and `rpc` reaches a
device on another machine.
"""
