// Puts a rig on a serial port, for `qpilot record`, `run` and `online`. See docs/rig.md.
// Change the constants, `measure` and `actuate`. As it stands, it reads A0 and drives pin 9, both in volts.

const unsigned long PERIOD = 20000; // microseconds
const int READINGS = 1, INPUTS = 1, DECIMALS = 4;
const float LOWEST[INPUTS] = {0}, HIGHEST[INPUTS] = {5}, SAFE[INPUTS] = {0};
const unsigned long PATIENCE = 10; // periods without an answer, after which the inputs go to SAFE

void measure(float *y) { y[0] = analogRead(A0) * (5.0 / 1023); }

void actuate(const float *u) { analogWrite(9, round(u[0] * (255 / 5.0))); }

// The rest is the protocol.

unsigned long k, answered, lastTick; // the sample's number, that of the last answer, and the time of the sample
float acting[INPUTS];
char line[12 + 18 * INPUTS];
unsigned length;

void apply(const float *u)
{
    for (int j = 0; j < INPUTS; j++) acting[j] = constrain(u[j], LOWEST[j], HIGHEST[j]);
    actuate(acting);
}

// Take "k,u1,...,um", if it is whole and answers a recent sample.
void obey(char *text)
{
    char *rest;
    float u[INPUTS];
    unsigned long number = strtoul(text, &rest, 10);
    if (rest == text || k - number >= PATIENCE) return;
    for (int j = 0; j < INPUTS; j++) {
        if (*rest != ',') return;
        text = rest + 1;
        u[j] = strtod(text, &rest);
        if (rest == text || !isfinite(u[j])) return;
    }
    if (*rest) return;
    answered = number;
    apply(u);
}

void listen()
{
    while (Serial.available()) {
        char c = Serial.read();
        if (c == '\n' || c == '\r') {
            if (length < sizeof line) {
                line[length] = 0;
                obey(line);
            }
            length = 0;
        } else if (length < sizeof line) {
            line[length++] = c;
        }
    }
}

void print(const float *values, int count)
{
    for (int i = 0; i < count; i++) {
        Serial.print(',');
        Serial.print(values[i], DECIMALS);
    }
}

void setup()
{
    apply(SAFE);
    Serial.begin(115200);
    Serial.println(); // ends whatever the boot left on the line
    lastTick = micros();
}

void loop()
{
    listen();
    if (micros() - lastTick < PERIOD) return;
    unsigned long periods = (micros() - lastTick) / PERIOD; // more than one if a sample took too long
    lastTick += periods * PERIOD;
    k += periods;

    float y[READINGS];
    measure(y);
    Serial.print(k);
    print(y, READINGS);
    print(acting, INPUTS);
    Serial.println();
    if (k - answered >= PATIENCE) apply(SAFE);
}
