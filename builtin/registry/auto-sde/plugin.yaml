name: auto-sde
version: 1.0.0
description: The `coding` agent, which makes a change in a repository and proves that it works
