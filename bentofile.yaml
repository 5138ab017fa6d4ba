service: "service:Maljury"
include: ["service.py", "ensemble/", "runners/", "pyproject.toml", "README.md", "LICENSE"]
exclude: ["__pycache__/"]
envs:
  - { name: BENTOML_DO_NOT_TRACK, value: "True" }
python:
  lock_packages: false
docker:
  system_packages: [libgomp1]
