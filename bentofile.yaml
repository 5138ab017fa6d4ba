# `make image` adds the chosen bundle to this, as a model, and deploy/image/Dockerfile.
service: "service:Maljury"
include:
  - /service.py
  - /ensemble/
  - /runners/
  - /deploy/image/kernels.py
  - /pyproject.toml
  - /constraints.txt
  - /README.md
  - /LICENSE
exclude: ["__pycache__/"]
envs:
  - { name: BENTOML_DO_NOT_TRACK, value: "True" }
python:
  lock_packages: false # constraints.txt pins them
