/* Runs the model on the rows of steps.h, and prints by semihosting what it predicted and how long that took. */
#include "m.h"
#include "steps.h"

#define SYSTICK ((volatile uint32_t *)0xE000E010)
enum { CONTROL, RELOAD, COUNT };
enum { WRITE_TEXT = 0x04, EXIT = 0x18, SUCCESS = 0x20026, FAILURE = 0x20023 };

int m_mismatches(void);
void reset(void);
extern char stack_top;

static void ask_host(uint32_t request, uintptr_t argument)
{
    register uint32_t r0 __asm__("r0") = request;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

static void print(uint32_t value)
{
    char text[10];
    for (int digit = 0; digit < 8; digit++) {
        text[digit] = "0123456789abcdef"[value >> (28 - 4 * digit) & 15];
    }
    text[8] = '\n';
    text[9] = 0;
    ask_host(WRITE_TEXT, (uintptr_t)text);
}

/* The timer counts down, in 24 bits. */
#define PRINT_TICKS_OF(work)                        \
    do {                                            \
        uint32_t start = SYSTICK[COUNT];            \
        work;                                       \
        print((start - SYSTICK[COUNT]) & 0xFFFFFF); \
    } while (0)

void reset(void)
{
    m_state state;
    SYSTICK[RELOAD] = 0xFFFFFF;
    SYSTICK[CONTROL] = 5; /* on, at the processor's clock */
    print((uint32_t)m_mismatches());
    PRINT_TICKS_OF((void)0);
    PRINT_TICKS_OF(__asm__ volatile(".rept 100\n nop\n .endr"));
    m_reset(&state);
    for (unsigned step = 0; step < sizeof steps / sizeof steps[0]; step++) {
        const int32_t *row = steps[step]; /* whether the run is free, the output, and the inputs */
        int32_t predicted;
        PRINT_TICKS_OF(predicted = m_predict(&state, row + 2); m_push(&state, row + 2, row[0] ? predicted : row[1]));
        print((uint32_t)predicted);
    }
    ask_host(EXIT, SUCCESS);
}

static void fault(void)
{
    ask_host(EXIT, FAILURE);
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {&stack_top, reset, fault, fault};
