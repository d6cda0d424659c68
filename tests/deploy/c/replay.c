/* Reads observations from standard input, and writes each one's alarm and action. The argument is
 * the length of an episode. */
#include <stdio.h>
#include <stdlib.h>

#include "controller.h"

int main(int count, char **arguments)
{
    float obs[CONTROLLER_OBSERVATIONS], result[1 + CONTROLLER_ACTIONS];
    controller_t controller;
    if (count != 2 || controller_self_test()) return 1;
    for (long step = 0; fread(obs, sizeof obs, 1, stdin); step++) {
        if (step % atol(arguments[1]) == 0) controller_reset(&controller);
        result[0] = (float)controller_step(&controller, obs, result + 1);
        fwrite(result, sizeof result, 1, stdout);
    }
    return 0;
}
