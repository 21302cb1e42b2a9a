/* A pass grows node by node while the flow of values allows, then gives nodes back until its use of
 * memory is safe and each group fits a program. One node alone always does. */
#include "runtime/graph/fuse.h"

#include <string.h>

enum {
    FEWEST_UNITS = 4, /* that an epilogue must leave for threads to share */
    WIDEST_UNIT = 1024,
};

static const graph_node *node_at(const pass_draft *pass, int place)
{
    return &pass->nodes[pass->first + place];
}

static bool has_experts(const graph_node *node)
{
    return node->given->op == BSK_OP_EXPERT_MATMUL;
}

static bool same_source(const graph_node *x, const graph_node *y, int source)
{
    const view *first = &x->source[source], *second = &y->source[source];
    return x->writer[source] == y->writer[source] && views_coincide(first, second) &&
           memcmp(first->size, second->size, sizeof first->size) == 0;
}

/* Matmuls join if they share an input. The first may take it from the nodes before it. */
static int join_matmul(pass_draft *pass, const graph_node *node)
{
    if (pass->matmul_count == PASS_MAX_MATMULS)
        return NO_NODE;
    if (pass->matmul_count) {
        const graph_node *leader = node_at(pass, pass->matmuls[0]);
        if (leader->given->op != node->given->op || !same_source(leader, node, 1) ||
            (has_experts(node) && (!same_source(leader, node, 2) ||
                                   leader->source[0].size[2] != node->source[0].size[2])))
            return NO_NODE;
    } else if (pass->count && linked_node(pass, node, 1) == NO_NODE) {
        return NO_NODE;
    }
    pass->matmuls[pass->matmul_count++] = pass->count;
    pass->groups[pass->matmul_count].rows = node->result.size[0];
    return pass->matmul_count;
}

static bool absorb(node_group *group, const node_group *other)
{
    if ((group->width && other->width && group->width != other->width) ||
        (group->turns && other->turns) || group->rows != other->rows)
        return false;
    group->node_count += other->node_count;
    group->width = max_i64(group->width, other->width);
    group->turns |= other->turns;
    return true;
}

static bool leaves_units(const pass_draft *pass, const node_group *group)
{
    int64_t rows = 0;
    for (int i = 0; i < pass->matmul_count; i++)
        rows += node_at(pass, pass->matmuls[i])->result.size[0];
    return !group->width || (group->width <= WIDEST_UNIT && group->rows % group->width == 0 &&
                             rows >= FEWEST_UNITS * group->width);
}

/* Other nodes join the group that their sources come from, and merge two such branches. */
static int join_rows(pass_draft *pass, const graph_node *node)
{
    int own = pass->count ? NO_NODE : 0, other = NO_NODE;
    for (int i = 0; i < node->source_count; i++) {
        const int from = linked_node(pass, node, i);
        if (from != NO_NODE && pass->group_of[from] != own)
            *(own == NO_NODE ? &own : &other) = pass->group_of[from];
    }
    if (own == NO_NODE || (pass->matmul_count && (own == 0 || other == 0)))
        return NO_NODE;
    node_group joined = {.rows = pass->groups[own].rows,
                         .width = op_describe(node->given->op)->whole_rows ? node->size[0] : 0,
                         .turns = node->given->op == BSK_OP_ROPE};
    if (!absorb(&joined, &pass->groups[own]) ||
        (other != NO_NODE && !absorb(&joined, &pass->groups[other])) ||
        (own && !leaves_units(pass, &joined)))
        return NO_NODE;
    pass->groups[own] = joined;
    if (other != NO_NODE)
        pass->groups[other] = (node_group){0};
    for (int i = 0; i < pass->count; i++)
        if (pass->group_of[i] == other)
            pass->group_of[i] = own;
    return own;
}

static void grow(pass_draft *pass, int most)
{
    pass->count = pass->matmul_count = 0;
    memset(pass->groups, 0, sizeof pass->groups);
    while (pass->count < most) {
        const graph_node *node = node_at(pass, pass->count);
        if (pass->count && (node->kind == NODE_ALONE || node_at(pass, 0)->kind == NODE_ALONE))
            return;
        const int group =
            node->kind == NODE_MATMUL ? join_matmul(pass, node) : join_rows(pass, node);
        if (group == NO_NODE)
            return;
        pass->groups[group].node_count++;
        pass->group_of[pass->count++] = group;
    }
}

/* A temporary result that only its own pass reads never reaches memory. */
static void choose_stores(pass_draft *pass)
{
    int uses[PASS_MAX_NODES] = {0};
    for (int place = pass->count - 1; place >= 0; place--) {
        const graph_node *node = node_at(pass, place);
        pass->stored[place] =
            !node->given->temporary || !uses[place] || uses[place] != node->readers;
        for (int i = 0; i < node->source_count; i++)
            if (linked_node(pass, node, i) != NO_NODE)
                uses[linked_node(pass, node, i)]++;
    }
}

/* One trip of one program touches the same element of both. */
static bool in_lockstep(const pass_draft *pass, int writer, int other, const view *touched)
{
    const view *written = &node_at(pass, writer)->result;
    return pass->group_of[writer] == pass->group_of[other] && written->in_step &&
           touched->in_step && written->elements == 1 && views_coincide(written, touched);
}

/* Whether the pass can store a result, given what node `other` reads from memory. */
static bool spares_sources(pass_draft *pass, int writer, int other)
{
    const graph_node *node = node_at(pass, other);
    for (int i = 0; i < node->source_count; i++) {
        if (linked_node(pass, node, i) != NO_NODE ||
            !views_overlap(&node_at(pass, writer)->result, &node->source[i]))
            continue;
        if (other > writer)
            return false;
        const bool feeds_matmuls = node->kind == NODE_MATMUL ||
                                   (pass->group_of[other] == 0 && pass->group_of[writer] != 0);
        if (feeds_matmuls ? has_experts(node) : !in_lockstep(pass, writer, other, &node->source[i]))
            return false;
        pass->read_once |= feeds_matmuls;
    }
    return true;
}

/* The app laid out its memory for nodes that run one by one. */
static bool is_safe(pass_draft *pass)
{
    pass->read_once = false;
    for (int writer = 0; writer < pass->count; writer++) {
        if (!pass->stored[writer])
            continue;
        pass->read_once |= pass->group_of[writer] == 0;
        for (int other = 0; other < pass->count; other++) {
            const view *result = &node_at(pass, other)->result;
            if (!spares_sources(pass, writer, other) ||
                (other > writer && pass->stored[other] &&
                 views_overlap(&node_at(pass, writer)->result, result) &&
                 !in_lockstep(pass, writer, other, result)))
                return false;
        }
    }
    return true;
}

static bool lower_groups(pass_draft *pass)
{
    for (int group = 0; group <= pass->matmul_count; group++)
        if (!lower_group(pass, group))
            return false;
    return true;
}

void fuse_pass(pass_draft *pass, int end)
{
    for (int most = (int)min_i64(end - pass->first, PASS_MAX_NODES);; most = pass->count - 1) {
        grow(pass, most);
        choose_stores(pass);
        const bool safe = is_safe(pass) || pass->count == 1;
        if ((safe && lower_groups(pass)) || pass->count == 1)
            return;
    }
}
