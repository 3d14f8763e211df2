/* The first task spawns a copy of itself on each host, and has each square a number. */
#include <pvm3.h>
#include <stdio.h>

enum { QUESTION = 1, ANSWER };

static void send_number(int task, int tag, int number) {
    pvm_initsend(PvmDataDefault);
    pvm_pkint(&number, 1, 1);
    pvm_send(task, tag);
}

static int receive_number(int task, int tag) {
    int number;
    pvm_recv(task, tag);
    pvm_upkint(&number, 1, 1);
    return number;
}

int main(void) {
    int parent = pvm_parent(), count, kinds, task;
    struct pvmhostinfo *hosts;

    if (parent > 0) {
        int number = receive_number(parent, QUESTION);
        send_number(parent, ANSWER, number * number);
        return pvm_exit();
    }
    if (pvm_config(&count, &kinds, &hosts) < 0)
        return 1;
    for (int host = 0; host < count; host++) {
        if (pvm_spawn("squares", NULL, PvmTaskHost, hosts[host].hi_name, 1, &task) != 1)
            return 1;
        send_number(task, QUESTION, host + 2);
        printf("host %d: %d squared is %d\n", pvm_tidtohost(task) >> 18, host + 2,
               receive_number(task, ANSWER));
    }
    return pvm_exit();
}
