version: 1
description: The HPRS paper's ablation. Does a reward with comfort in it give a more comfortable drive?
tasks: [safe-driving]
methods:
  - {name: with-comfort, reward: hprs}
  - {name: without-comfort, reward: {method: hprs, comfort: false}}
seeds: 3
episodes: 50
