version: 1
description: One short HPRS run on each task with legs.
tasks: [walker, walker-hardcore, ant, humanoid]
methods: [hprs]
seeds: 1
episodes: 50
