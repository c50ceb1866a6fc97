/* Reads calls: a line with a function's name, a line with a size, and that much memory. Writes each memory back. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096 };

int main(void) {
    void *library = dlopen("./library.so", RTLD_NOW);
    if (!library) return fprintf(stderr, "%s\n", dlerror());
    char name[512], size[32];
    while (fgets(name, sizeof name, stdin) && fgets(size, sizeof size, stdin)) {
        name[strcspn(name, "\n")] = 0;
        size_t bytes = atol(size);
        char *memory = (char *)mmap(0, bytes + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + PAGE;
        if (mprotect(memory, bytes, PROT_READ | PROT_WRITE) || fread(memory, 1, bytes, stdin) != bytes) return 1;
        ((void (*)(char *))dlsym(library, name))(memory);
        fwrite(memory, 1, bytes, stdout);
    }
}
