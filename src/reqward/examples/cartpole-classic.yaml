version: 1
description: Balance Gymnasium's pole, and push right when it falls right near the left edge.
env: CartPole-v1
reward: env
variables:
  x: {fn: "obs[0]", min: -2.4, max: 2.4}
  theta: {fn: "obs[2]", min: -0.21, max: 0.21}
specs:
  - ensure abs(x) <= 2.4
  - ensure abs(theta) <= radians(12)
properties: [cartpole-phi2.drlp]
# normalize also clips each input, which is what makes a proof over unbounded speeds finite.
train: {steps: 50000, net: [256, 256], critic: [64, 64], activation: relu, normalize: true}
