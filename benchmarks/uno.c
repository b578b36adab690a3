/* An Uno in simavr, with its serial port, its pin A0 and its PWM pin 9 within reach of Python. */

#include <string.h>

#include <simavr/avr_adc.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>

enum { PORTB = 0x25, TCCR1A = 0x80, OCR1AL = 0x88, PIN_9 = 0x02, PWM_ON_PIN_9 = 0x80 };

static avr_t *board;
static char line[256];
static size_t length;

static avr_irq_t *uart(int which) { return avr_io_getirq(board, AVR_IOCTL_UART_GETIRQ('0'), which); }

static void on_byte(avr_irq_t *irq, uint32_t byte, void *unused)
{
    if (length + 1 < sizeof line) line[length++] = (char)byte;
}

int uno_start(const char *program)
{
    elf_firmware_t firmware = {0};
    uint32_t flags = 0; /* no echo on the console, and no sleep while the program polls */
    if (elf_read_firmware(program, &firmware) || !(board = avr_make_mcu_by_name("atmega328p"))) return 1;
    avr_init(board);
    avr_load_firmware(board, &firmware);
    board->frequency = 16000000;
    board->vcc = board->avcc = board->aref = 5000;
    avr_ioctl(board, AVR_IOCTL_UART_SET_FLAGS('0'), &flags);
    avr_irq_register_notify(uart(UART_IRQ_OUTPUT), on_byte, NULL);
    return 0;
}

/* Up to 63 bytes at a time, which then arrive at the port's speed. */
void uno_send(const char *text)
{
    while (*text) avr_raise_irq(uart(UART_IRQ_INPUT), (uint8_t)*text++);
}

/* Run with this voltage on A0 until the program has printed a line, or for a second. */
const char *uno_line(int millivolts)
{
    avr_cycle_count_t end = board->cycle + board->frequency;
    avr_raise_irq(avr_io_getirq(board, AVR_IOCTL_ADC_GETIRQ, ADC_IRQ_ADC0), millivolts);
    length = 0;
    while (board->cycle < end && !(length && line[length - 1] == '\n') && avr_run(board) != cpu_Crashed) {}
    line[length] = 0;
    return line;
}

/* From 0 to 255. `analogWrite` turns the timer's output off at either end. */
int uno_duty(void)
{
    if (board->data[TCCR1A] & PWM_ON_PIN_9) return board->data[OCR1AL];
    return board->data[PORTB] & PIN_9 ? 255 : 0;
}

double uno_seconds(void) { return (double)board->cycle / board->frequency; }
