#include "controller.h"

int main(void)
{
    return controller_self_test();
}
