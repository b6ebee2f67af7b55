"""Test tools that check CUDA code without a GPU.

nvrtc      compiles a source for real targets, and reports each kernel's registers and memory
module     runs the unchanged source on the CPU (cuda.h, scheduler.cpp), watching every access if asked (checker.cpp)
fake_cupy  a strict stand-in for CuPy that launches there (fake_array, fake_device)
"""
