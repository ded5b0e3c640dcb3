/* Running a program so that, to whoever started us, we seem to be that program. */
#ifndef CLI_CHILD_H
#define CLI_CHILD_H

/* Runs the program, passes signals on to it, and returns its status as waitpid gives it. As in a
 * shell, one that isn't found exits with 127, and one that can't be run with 126. Those signals
 * stay blocked afterwards, so that none can hide the status. */
int child_run(char **words);

/* Exits as the child did, or dies of the same signal. */
_Noreturn void child_end_likewise(int status);

#endif
