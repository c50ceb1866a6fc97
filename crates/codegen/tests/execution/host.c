/* Reads calls: a line with a function's name, a line with a size, and that much memory. Writes each memory back. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096 };

/* Requires the function to restore the registers that the convention preserves. */
#define PRESERVED(X, D) \
    X(19) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28) D(8) D(9) D(10) D(11) D(12) D(13) D(14) D(15)
#define SET_X(n) register long r##n __asm__("x" #n) = n; __asm__ volatile("" : "+r"(r##n));
#define SET_D(n) register double r##n __asm__("d" #n) = n; __asm__ volatile("" : "+w"(r##n));
#define CHECK_X(n) __asm__ volatile("" : "+r"(r##n)); if (r##n != n) abort();
#define CHECK_D(n) __asm__ volatile("" : "+w"(r##n)); if (r##n != n) abort();

static void call(void (*function)(char *), char *memory) {
    PRESERVED(SET_X, SET_D)
    function(memory);
    PRESERVED(CHECK_X, CHECK_D)
}

int main(void) {
    void *library = dlopen("./library.so", RTLD_NOW);
    if (!library) return fprintf(stderr, "%s\n", dlerror());
    char name[512], size[32];
    while (fgets(name, sizeof name, stdin) && fgets(size, sizeof size, stdin)) {
        name[strcspn(name, "\n")] = 0;
        size_t bytes = atol(size);
        char *memory = (char *)mmap(0, bytes + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + PAGE;
        if (mprotect(memory, bytes, PROT_READ | PROT_WRITE) || fread(memory, 1, bytes, stdin) != bytes) return 1;
        call(dlsym(library, name), memory);
        fwrite(memory, 1, bytes, stdout);
    }
}
