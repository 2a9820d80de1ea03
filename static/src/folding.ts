/** Fields that are folded away still count, so their summary says once one has been edited. */
export function markEditedFolds() {
  addEventListener("input", ({ target }) => {
    const fold = (target as Element).closest("form details:not([name=menu])");
    fold?.setAttribute("data-edited", "");
  });
  addEventListener("reset", ({ target }) => {
    for (const fold of (target as Element).querySelectorAll("[data-edited]"))
      fold.removeAttribute("data-edited");
  });
}
