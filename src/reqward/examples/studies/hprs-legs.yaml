version: 1
description: One HPRS run on each task with legs. It takes about two CPU-hours.
tasks: [walker, walker-hardcore, ant, humanoid]
methods: [hprs]
seeds: 1
episodes: 50
