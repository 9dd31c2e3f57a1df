// The real NVRTC judges each new source once; then the source is kept as C++, and the "PTX"
// is that file's path. g++ builds a kernel at its first launch, since most are never launched.
#include <dlfcn.h>
#include <unistd.h>

#include <fstream>
#include <regex>

#include "emulator.h"

#define REAL(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

struct Program { string headers, source, ptx; };
static std::map<void *, Program> programs;

static bool exists(const string &file) { return !access(file.c_str(), F_OK); }

// Another process may be making the same file, so each is written aside and then renamed.
static string aside(const string &file) { return file + "." + to_string(getpid()); }

static string as_cpp(const Program &program, int architecture)
{
    static const std::regex barrier("__syncthreads|local_barrier");
    static const std::regex include("#include *[\"<]cluda.h[\">]");
    static const std::regex dynamic(R"(extern\s+__shared__\s+([\w ]+)\s(\w+)\s*\[\s*\])");
    string text = program.headers + "\n" + regex_replace(program.source, include, "");
    return "#define __CUDA_ARCH__ " + to_string(10 * architecture) +
           "\n#define HAS_BARRIER " + to_string(regex_search(program.source, barrier)) + "\n" +
           regex_replace(text, dynamic, "$1 *$2 = ($1 *)emulated.dynamic_shared") +
           "\nEXPORT(KERNEL_NAME)\n";
}

// ---- NVRTC. Its other functions are the real ones. ----

API int nvrtcCreateProgram(void **handle, const char *source, const char *name, int count,
                           const char **headers, const char **names)
{
    if (int error = REAL(nvrtcCreateProgram)(handle, source, name, count, headers, names))
        return error;
    Program &program = programs[*handle] = {"", source};
    for (int i = 0; i < count; i++)
        if (strstr(source, names[i]))
            program.headers += headers[i];
    return OK;
}

API int nvrtcCompileProgram(void *handle, int count, const char **options)
{
    Program &program = programs[handle];
    string flags;
    for (int i = 0; i < count; i++)
        flags += string(options[i]) + " ";
    std::smatch match;
    bool given = regex_search(flags, match, std::regex(R"((?:compute|sm)_(\d+))"));
    int architecture = given ? stoi(match[1]) : 75;

    size_t key = std::hash<string>()(flags + program.headers + program.source);
    string file = setting("FOLDER") + "/kernels/" + to_string(key) + ".cpp";
    if (!exists(file)) {
        const int BAD_SOURCE = 6; // a program may well recover from a bad option
        if (int error = REAL(nvrtcCompileProgram)(handle, count, options))
            return error == BAD_SOURCE ? fail(error, "NVRTC rejected a kernel") : error;
        std::ofstream(aside(file)) << as_cpp(program, architecture);
        rename(aside(file).c_str(), file.c_str());
    }
    program.ptx = to_string(architecture) + " " + file;
    return OK;
}

API int nvrtcGetPTXSize(void *handle, size_t *size)
{
    *size = programs[handle].ptx.size() + 1;
    return OK;
}

API int nvrtcGetPTX(void *handle, char *ptx)
{
    strcpy(ptx, programs[handle].ptx.c_str());
    return OK;
}

// ---- The driver's linker and modules, which pass the "PTX" along ----

API int cuLinkCreate(unsigned, void *, void *, string **state) { *state = new string; return OK; }
API int cuLinkAddData(string *state, int, const char *ptx) { *state = ptx; return OK; }
API int cuLinkDestroy(string *state) { delete state; return OK; }

API int cuLinkComplete(string *state, const char **binary, size_t *size)
{
    *binary = state->c_str();
    *size = state->size() + 1;
    return OK;
}

API int cuModuleLoadData(string **file, const char *ptx)
{
    if (atoi(ptx) <= 0 || atoi(ptx) > capability())
        return fail(INVALID_PTX, "a module was not compiled for this card or an older one");
    *file = new string(strchr(ptx, ' ') + 1);
    return OK;
}

API int cuModuleLoadDataEx(string **file, const char *ptx) { return cuModuleLoadData(file, ptx); }
API int cuModuleUnload(string *file) { delete file; return OK; }

Kernel *build(const string &file, const string &name)
{
    string library = file + "." + name + ".so";
    string command = "g++ -std=c++14 -O1 -w -fno-strict-aliasing -fwrapv -shared -fPIC"
                     " -fvisibility=hidden -include \"$EMULATOR_FOLDER/prelude.h\""
                     " -DKERNEL_NAME=" + name + " -o '" + aside(library) + "' '" + file + "'";
    if (!exists(library) && !system(command.c_str()))
        rename(aside(library).c_str(), library.c_str());
    void *loaded = dlopen(library.c_str(), RTLD_NOW);
    return loaded ? static_cast<Kernel *>(dlsym(loaded, "emulated")) : nullptr;
}
