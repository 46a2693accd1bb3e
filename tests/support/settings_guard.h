/*
 * A guard against tests that run at a default by mistake. Weft only warns of a bad value or an
 * unknown WEFT_ name, so the guard aborts a test that gives one.
 *
 * Every program that links test-support has the guard. It checks the environment that the program
 * starts with, each call of setenv() that is linked into the program, and a peer's settings.
 */
#ifndef WEFT_TESTS_SETTINGS_GUARD_H
#define WEFT_TESTS_SETTINGS_GUARD_H

/* Abort if Weft would reject the assignment, which has the form "NAME=value". */
void settings_guard_check(const char *assignment);

/* Give a setting whose rejection is the subject of the test. Aborts if Weft would accept it. */
void setenv_rejected(const char *name, const char *value);

#endif
