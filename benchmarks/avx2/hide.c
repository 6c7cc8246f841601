/* Preloaded, this answers a process's CPUID instructions as a processor with AVX2 alone would. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define AVX512_EBX 0xdc230000u
#define AVX512_ECX 0x00005842u /* VNNI among them */
#define AVX512_AND_AMX_EDX 0x03c0010cu

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || *(unsigned short *)registers[REG_RIP] != 0xa20f) {
        signal(number, SIG_DFL); /* a real crash */
        return;
    }
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && subleaf == 0) b &= ~AVX512_EBX, c &= ~AVX512_ECX, d &= ~AVX512_AND_AMX_EDX;
    if (leaf == 7 && subleaf == 1) a = b = c = d = 0; /* AVX-VNNI and bf16 */
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    if (allow_cpuid(0)) {
        fputs("this processor cannot hide its features: /proc/cpuinfo lacks cpuid_fault\n", stderr);
        _exit(2);
    }
}
