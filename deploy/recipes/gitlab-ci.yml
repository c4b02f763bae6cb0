# The runner's host has the daemon. For the Docker executor, add to its config.toml:
#   [runners.docker]
#   volumes = ["/run/gitwitness:/run/gitwitness"]
# Set the CI variable GITWITNESS_SOURCE to gitwitness's git URL.
test:
  image: python:3.12
  script:
    - pip install "git+$GITWITNESS_SOURCE" pytest
    - gitwitness run --junit gitwitness.xml -- pytest
  artifacts:
    when: always
    reports:
      junit: gitwitness.xml
