/* Starts a bare Cortex-M4, runs main, and gives its result to the emulator as the exit status. */
#include <stdint.h>

int main(void);

static void start(void)
{
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* turn the floating-point unit on */
    __asm__ volatile("dsb; isb");
    const uint32_t stopped[] = {0x20026, (uint32_t)main()};
    register uint32_t call __asm__("r0") = 0x20; /* semihosting's SYS_EXIT_EXTENDED */
    register const uint32_t *block __asm__("r1") = stopped;
    __asm__ volatile("bkpt 0xab" : : "r"(call), "r"(block) : "memory");
}

__attribute__((section(".vectors"), used)) void (*const vectors[])(void) = {
    (void (*)(void))0x20100000, start,
};
