// Filters the cards by status, flag and name.
"use strict";

const filterForm = document.getElementById("filter");
const cards = [...document.querySelectorAll("article")];

function filterCards() {
  const { tag, search, count } = filterForm.elements;
  for (const card of cards) {
    const matchesName = card.querySelector("h2").textContent.toLowerCase().includes(search.value.toLowerCase());
    const matchesTag = tag.value === "" || card.dataset.tags.split(" ").includes(tag.value);
    card.hidden = !(matchesName && matchesTag);
  }
  count.value = `${cards.filter(card => !card.hidden).length} of ${cards.length} shown`;
}

filterForm.addEventListener("input", filterCards);
addEventListener("submit", event => event.preventDefault());
addEventListener("pageshow", filterCards);
