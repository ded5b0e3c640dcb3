/* Asking the frameworks to stop caching, so that every tensor reaches the pool. */
#ifndef CLI_TENSORS_H
#define CLI_TENSORS_H

#define TENSORS_FLAG                                                                         \
    {                                                                                        \
        "--tensors", NULL, "Have PyTorch, JAX and TensorFlow take each tensor from the pool" \
    }

/* All that tensors_route may set. Ends with NULL. */
extern const char *const tensor_variables[];

/* Sets each framework's variable. An allocator that the user has chosen stays, and if it keeps
 * tensors from the pool, a line says so. */
void tensors_route(void);

#endif
