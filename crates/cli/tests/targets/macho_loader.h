/* Stands in for Apple's loader on Linux: maps a library, binds its imports to this program and its C library,
 * hands its frames to the unwinder, and finds its exports. */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>

enum { LC_SEGMENT_64 = 0x19, LC_DYLD_INFO_ONLY = 0x22, MAX_SEGMENTS = 8, FIRST_LIBRARY = 1, FLAT_LOOKUP = 14 };

typedef struct {
  uint32_t command, size;
  char name[16];
  uint64_t address, memory_size, offset, file_size;
  uint32_t max_protection, protection, sections, flags;
} Segment;

typedef struct {
  char name[16], segment[16];
  uint64_t address, size;
  uint32_t rest[8];
} Section;

typedef struct {
  uint8_t *base;
  const uint8_t *exports;
} Image;

void __register_frame(void *frames);

/* The one setting that libraries ask for. Where the feature is missing, it fails as it would on an old system. */
static int system_setting(const char *name, void *value, size_t *size, void *new_value, size_t new_size) {
  CHECK(!strcmp(name, "hw.optional.arm.FEAT_I8MM") && *size == sizeof(int32_t) && !new_value && !new_size);
  if (!(getauxval(AT_HWCAP2) & 1 << 13)) return -1;
  *(int32_t *)value = 1;
  return 0;
}

static uint64_t uleb(const uint8_t **at) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    value |= (uint64_t)(**at & 0x7f) << shift;
    if (*(*at)++ < 0x80) return value;
  }
}

static void bind_imports(const uint8_t *at, const uint8_t *end, uint8_t **segments) {
  void *symbol = NULL;
  const char *name = NULL;
  uint8_t *slot = NULL;
  int looks_anywhere = 0;
  while (at < end && *at) {
    int opcode = *at & 0xf0, immediate = *at & 0x0f;
    at++;
    if (opcode == 0x40) {
      name = (const char *)at;
      symbol = strcmp(name, "_sysctlbyname") ? dlsym(RTLD_DEFAULT, name + 1) : (void *)system_setting;
      CHECK(*name == '_' && symbol);
      at += strlen(name) + 1;
    } else if (opcode == 0x70) {
      slot = segments[immediate] + uleb(&at);
    } else if (opcode == 0x80) {
      slot += uleb(&at);
    } else if (opcode == 0x90 || opcode == 0xa0 || opcode == 0xb0) {
      /* The system's library does not have the user's functions. */
      CHECK(looks_anywhere == !strncmp(name, "_netkiln_extern_", 16));
      *(void **)slot = symbol;
      slot += 8 + (opcode == 0xa0 ? uleb(&at) : 8u * immediate);
    } else if (opcode == 0x10 || opcode == 0x30) {
      looks_anywhere = opcode == 0x30;
      CHECK(immediate == (looks_anywhere ? FLAT_LOOKUP : FIRST_LIBRARY));
    } else {
      /* A pointer. */
      CHECK(opcode == 0x50 && immediate == 1);
    }
  }
}

static Image map_image(const char *path) {
  int file = open(path, O_RDONLY), count = 0;
  size_t size = lseek(file, 0, SEEK_END);
  const uint8_t *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0), *command = bytes + 32;
  Image image = {mmap(NULL, size + (1 << 20), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), NULL};
  uint8_t *segments[MAX_SEGMENTS];
  for (uint32_t left = ((const uint32_t *)bytes)[4]; left--; command += ((const uint32_t *)command)[1]) {
    const uint32_t *words = (const uint32_t *)command;
    if (words[0] == LC_SEGMENT_64) {
      const Segment *segment = (const Segment *)command;
      /* Both systems number the permissions alike. */
      segments[count] = mmap(image.base + segment->address, segment->file_size, segment->protection,
                             MAP_PRIVATE | MAP_FIXED, file, segment->offset);
      CHECK(segments[count++] != MAP_FAILED);
      const Section *section = (const Section *)(segment + 1);
      for (uint32_t index = 0; index < segment->sections; index++, section++) {
        if (!strcmp(section->name, "__eh_frame")) __register_frame(image.base + section->address);
      }
    } else if ((words[0] & 0xff) == LC_DYLD_INFO_ONLY) {
      /* There is nothing to rebase, and no weak or lazy binding. */
      CHECK(words[3] == 0 && words[7] == 0 && words[9] == 0);
      bind_imports(bytes + words[4], bytes + words[4] + words[5], segments);
      image.exports = bytes + words[10];
    }
  }
  return image;
}

static void *find_export(Image *image, const char *path, const char *name) {
  if (!image->base) *image = map_image(path);
  for (const uint8_t *at = image->exports;;) {
    uint64_t terminal = uleb(&at);
    if (!*name) {
      CHECK(terminal > 0 && uleb(&at) == 0);
      return image->base + uleb(&at);
    }
    at += terminal;
    for (int edges = *at++;; edges--) {
      CHECK(edges > 0);
      const char *label = (const char *)at;
      at += strlen(label) + 1;
      uint64_t child = uleb(&at);
      if (strncmp(name, label, strlen(label))) continue;
      name += strlen(label);
      at = image->exports + child;
      break;
    }
  }
}

/* A function of libIMAGE.dylib. */
#define FIND(image, name) ((__typeof__(name) *)find_export(&image, "lib" #image ".dylib", "_" #name))
