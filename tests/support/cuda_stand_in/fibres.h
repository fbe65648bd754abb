// What a kernel needs from the scheduler in fibres.cpp.
extern "C" {
struct Index { unsigned x; };
extern Index stand_in_thread, stand_in_block;
void stand_in_barrier();
unsigned long long stand_in_shuffle_xor(unsigned long long bits, int distance);
void stand_in_fail(const char* problem, unsigned line);
// Gives the first problem that it met, or null.
const char* stand_in_launch(void (*kernel)(const char*), const char* arguments, unsigned blocks,
                            unsigned threads, char* shared, char* shared_end);
}
